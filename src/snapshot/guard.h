// The guards of a run.
#pragma once

#include "snapshot/options.h"
#include "table/guard.h"

namespace scd2::snapshot {

// What a run is about to do, in keys.
struct Impact {
    int64 source_rows = 0;
    int64 unknown_rows = 0; // of keys that the table has never had
    int64 live = 0;
    int64 live_in_scope = 0; // of delete_scope, or deleted all the same
    int64 deleted = 0;       // other than by a log's events
    int64 inserted = 0;
    int64 updated = 0;
};

class Guards : public table::Guard {
public:
    explicit Guards(const Options &options) : Guard{options.force, options.dry_run}, options_(options) {}

    void check_new_name(const RangeVar *name);
    // `target` is invalid for a new table.
    void check_source_is_no_history(List *relations, Oid target);
    // For a run whose keys may be spelled otherwise than the stored ones.
    void check_key_drift(const Impact &impact, const char *table);
    void check_impact(const Impact &impact, const char *table);

    bool passed_small_deletion = false;

private:
    const Options &options_;
};

} // namespace scd2::snapshot
