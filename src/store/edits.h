// The one way to change versions: edits are collected first, and a back end then applies them all.
#pragma once

#include "exec/heap_write.h"
#include "exec/spool.h"
#include "store/journal.h"
#include "store/shape.h"
#include "store/version_id.h"

namespace scd2::store {

// The columns that a new version fills.
pg::Columns inserted_columns(const table::History &history, const Shape &shape);

// What is not given stays as it is.
struct Change {
    std::optional<Time> end = {}; // infinity opens the version
    std::optional<Time> start = {};
    std::optional<Time> updated_at = {};
    std::optional<Datum> id = {};
    std::optional<bool> tombstone = {};
    pg::Values values = {};            // of every column
    std::span<const int> columns = {}; // if not empty, the only ones among them that differ

    bool sets_more_than_end() const { return start || updated_at || id || tombstone || values; }
};

class Edits {
public:
    // Nothing keeps the rows of a shard in their places, except a lock that runs do not take.
    enum class Shards { locked, unlocked };

    // Versions that are given with values have those of the shape. A dry run's edits are only counted.
    Edits(const table::History &history, const table::Key &key, const Shape &shape, Shards shards,
          bool dry_run);

    // A stored version may be given to these two at most once.
    void remove(const Version &stored);
    void change(const Version &stored, const Change &change);
    // Without an id, it gets the usual one.
    void insert(const Version &version);
    // Makes `row` into this version by whichever of those it takes, if any.
    void put(const Version &version, const std::optional<Version> &row);
    // Whether they differ in more than their periods.
    bool differ(const Version &a, const Version &b) const;
    Datum usual_id(const Version &version) { return id_of_(version.key, version.period.start); }
    void end();

    Journal *journal = nullptr;
    const char *copy_into = nullptr; // a table with the same columns, for the versions as they were
    int64 removed = 0;
    int64 changed = 0;
    int64 inserted = 0;

    // The rest is for back ends.

    const table::History &history;
    const table::Key &key;
    const Shape shape;
    const bool dry_run;
    const bool names_by_key; // see first_key_field

    // An edit of a stored version starts with its address. If that is not enough, old_id, old_start, old_end
    // and the key's parts follow.
    static constexpr int first_key_field = 5;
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
    pg::Vec<int> differing_columns(const Version &a, const Version &b) const;
    NullableDatum time_field(table::Meta meta, std::optional<Time> time) const;

    const int name_width_;
    VersionId id_of_;
    std::array<Datum, 2> is_deleted_{CStringGetTextDatum("False"), CStringGetTextDatum("True")};
    pg::Vec<table::Meta> assigned_meta_;
    bool *assigned_columns_;
    TupleDesc types_ = pg::descriptor_of(shape.columns);
};

} // namespace scd2::store
