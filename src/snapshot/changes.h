// What a run has decided to write.
#pragma once

#include "pg/heap_write.h"
#include "snapshot/candidates.h"
#include "table/version_id.h"

namespace scd2::snapshot {

// A version's values: those of a staged row, perhaps with the overwritable ones of a later row.
struct Values {
    TupleTableSlot *row = nullptr;
    int first_column = 0;
    TupleTableSlot *overwritten_by = nullptr; // a staged source row
};

class Changes {
public:
    Changes(const Definition &definition, const Candidates &candidates, bool dry_run);

    // The table's columns that insert() fills, in the order of `inserts`.
    const pg::Strings &inserted_columns() const { return inserted_columns_; }
    // From now on, new versions go straight into the table.
    void insert_through(pg::HeapWriter *writer) { writer_ = writer; }

    // Each start of a version and each deletion is noted once, so that the run can be undone.
    void note_boundary(const TupleTableSlot *key, Time time) {
        if (!dry_run_)
            undo->add_boundary(key, time);
    }
    // `version` is a staged open version.
    void close(const TupleTableSlot *version, Time valid_to);
    // The values' row is a staged open version, which may be closed too.
    void overwrite(const Values &values, std::optional<Time> valid_to);
    void insert(const Values &values, const OpenVersion &version, std::optional<Time> valid_to);

    // By how many the open versions grow.
    int64 opened() const { return opened_; }
    void end();

    // These two start with the version's table, tid and valid_to, and for a table in shards its id,
    // valid_from and key. The overwritable columns follow.
    pg::Sorter closes; // in physical order
    pg::Spool overwrites;
    pg::Spool inserts;
    table::UndoRecord *undo;

private:
    void set_place(TupleTableSlot *change, const TupleTableSlot *version, std::optional<Time> valid_to) const;

    const Definition &definition_;
    const Candidates &candidates_;
    const bool dry_run_;
    pg::Strings inserted_columns_;
    table::VersionId version_id_;
    std::array<Datum, 2> is_deleted_;
    pg::HeapWriter *writer_ = nullptr;
    int64 opened_ = 0;
};

} // namespace scd2::snapshot
