// What a finder hands on: the source rows and open versions of every key that may have changed.
#pragma once

#include "snapshot/find/open_versions.h"
#include "snapshot/find/source_rows.h"
#include "store/version_sort.h"

namespace scd2::snapshot {

// Where things are in a staged source row, after the key's parts.
struct SourceFields {
    int rank; // updated_at as it orders a key's rows; then order_by, which completes the sort key
    int deleted;
    int updated_at;
    int first_valid_from;
    int columns;
};

class Candidates {
public:
    Candidates(const Plan &plan, const SourceRows &source);

    // The row in its staged form, valid as long as the row is. Raises 23502 for a NULL that cannot be.
    TupleTableSlot *stage(const SourceRows &origin, exec::Row &row);
    void add(const SourceRows &origin, exec::Row &row) { source_rows.add(stage(origin, row)); }
    void add(OpenVersions &origin, exec::Row &row, exec::RowId row_id);
    // Adds a source row that was discarded as equal to this version, and cannot be read again.
    void add_row_equal_to(OpenVersions &origin, exec::Row &row);
    // Hands over each key's first source row, in order, in a memory context that is reset afterwards.
    void each_key(pg::Callback<void(pg::Values)> handler);
    void end() {
        source_rows.end();
        open_versions.end();
    }

    const SourceFields source_fields;
    exec::Sorter source_rows;         // by key, updated_at and order_by
    store::VersionSort open_versions; // flagged if in the delete scope

    // Counts of everything that the finder saw.
    Impact impact;
    int64 open_count = 0;
    bool has_open_count = true;
    int64 discarded = 0; // source rows
    int workers = 0;     // the most that took part in one scan
    void note_workers(int count) { workers = std::max(workers, count); }

private:
    const Plan &plan_;
    table::KeyReader key_;
};

} // namespace scd2::snapshot
