// The one way to change versions: edits are collected first, and a back end then applies them all.
#pragma once

#include "exec/heap_write.h"
#include "exec/spool.h"
#include "store/version.h"
#include "store/version_id.h"
#include "table/history.h"

namespace scd2::store {

// The columns that a new version fills.
pg::Columns inserted_columns(const table::History &history, const pg::Columns &columns);

// What is not given stays as it is.
struct Change {
    std::optional<Time> end = {}; // infinity opens the version
    std::optional<Time> start = {};
    std::optional<Time> updated_at = {};
    std::optional<Datum> id = {};
    std::optional<bool> tombstone = {};
    pg::Values values = {};            // of every column
    std::span<const int> columns = {}; // if not empty, the only ones among them that differ
};

class Edits {
public:
    // Nothing keeps the rows of a shard in their places, except a lock that runs do not take.
    enum class Shards { locked, unlocked };

    // Versions that are given with values have those of `columns`. A dry run's edits are only counted.
    Edits(const table::History &history, const table::Key &key, const pg::Columns &columns, Shards shards,
          bool dry_run);

    // A stored version may be given to these two at most once.
    void remove(const Version &stored);
    void change(const Version &stored, const Change &change);
    // Without an id, it gets the usual one.
    void insert(const Version &version);
    void end();

    const char *copy_into = nullptr; // a table with the same columns, for the versions as they were
    int64 removed = 0;
    int64 changed = 0;
    int64 inserted = 0;

    // The rest is for back ends.

    const table::History &history;
    const table::Key &key;
    const pg::Columns columns;
    const bool names_by_key; // see first_key_field

    // An edit of a stored version starts with its address. If that is not enough, old_id, old_start and the
    // key's parts follow.
    static constexpr int first_key_field = 4;
    // "column = value" for `changes` as e, and the table as t.
    pg::Strings assignments() const;

    exec::Spool removals;
    exec::Sorter ends; // the changes that set valid_to alone, which is their last field, in physical order
    exec::Spool changes;
    exec::Spool inserts;
    exec::HeapWriter *insert_through = nullptr; // instead of that list

private:
    pg::Columns name_fields() const;
    pg::Columns end_fields() const;
    pg::Columns change_fields() const;
    // Returns the fields that follow.
    pg::Values put_name(pg::Values edit, const Version &stored) const;
    NullableDatum time_field(table::Meta meta, std::optional<Time> time) const;

    const bool dry_run_;
    const int name_width_;
    VersionId id_of_;
    std::array<Datum, 2> is_deleted_{CStringGetTextDatum("False"), CStringGetTextDatum("True")};
    pg::Vec<table::Meta> assigned_meta_;
    bool *assigned_columns_;
};

} // namespace scd2::store
