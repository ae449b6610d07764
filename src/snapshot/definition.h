// Stage 4: what counts as a change, in terms of the columns as they are stored.
#pragma once

#include "snapshot/target.h"

namespace scd2::snapshot {

// All that later stages know of the call. Columns are named by their position in `columns`.
struct Definition {
    Source source;
    Target target;
    pg::Columns columns; // the source's, in their stored types

    pg::Vec<pg::Expression> tracked; // empty under the timestamp strategy
    pg::Vec<int> filled;             // new columns that open versions get in place
    pg::Vec<int> overwritable;       // those, and the untracked ones under overwrite_untracked
    const char *delete_scope_sql = nullptr;
    // A zoned updated_at goes into a table whose clock is sometimes set back, so it cannot order rows alone.
    bool clock_repeats = false;
    int64 hash = 0; // of the parts whose change is worth an alert

    // These are complete only after set_run_time().
    Rules rules;
    bool run_time_is_clock = false;

    const table::History &history() const { return target.history; }
    const table::Key &key() const { return target.key; }
    // The columns in which two rows must agree for the run to have nothing to do.
    pg::Vec<int> deciding_columns() const;
    bool tracks_added_column() const;
    // The delete scope's name for the history table.
    const char *alias() const { return source.alias; }
};

Definition define(const Call &call, const Source &source, const Target &target);

// Reads the clock, so call it once all locks are held. Returns the run time as an instant.
TimestampTz set_run_time(Definition &definition, const Call &call);

} // namespace scd2::snapshot
