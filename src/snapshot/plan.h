// What counts as a change, in terms of the columns as they are stored.
#pragma once

#include "snapshot/target.h"

namespace scd2::snapshot {

// All that later stages know of the call. Columns are named by their position in `columns`.
struct Plan {
    Source source;
    Target target;
    pg::Columns columns; // the source's, in their stored types

    pg::Vec<pg::Expression> tracked; // empty under the timestamp strategy
    pg::Vec<int> filled;             // new columns that open versions get in place
    pg::Vec<int> overwritable;       // those, and the untracked ones under overwrite_untracked
    const char *delete_scope_sql = nullptr;
    // A zoned updated_at goes into a table whose clock is sometimes set back, so it cannot order rows alone.
    bool clock_repeats = false;
    double least_guarded_ratio =
        0.5;        // no guard or warning minds a change to a smaller share of the live keys
    int64 hash = 0; // of the parts whose change is worth an alert

    // These are complete only after set_run_time().
    Rules rules;
    bool run_time_is_clock = false;
    TimestampTz run_at = 0; // the run time as an instant
    bool backfills = false; // it is not known to be the latest

    runlog::EventMemory events; // as they are for this run
    bool remembers_events = false;
    bool has_events = false; // from earlier runs

    const table::History &history() const { return target.history; }
    const table::Key &key() const { return target.key; }
    // Whether the table is new, and each source row becomes a version whatever the other rows are.
    bool loads_row_by_row() const;
    [[noreturn]] void refuse_null_updated_at(pg::Values key_parts) const;
    // The type in which a source row delivers the output.
    pg::Column column_of(const Selected &output) const;
    bool tracks_added_column() const;
    // The delete scope's name for the history table.
    const char *alias() const { return source.alias; }
};

Plan make_plan(const Options &options, const Source &source, const Target &target);

// The clock must have been read once all locks were held.
void set_run_time(Plan &plan, const Options &options, TimestampTz clock);

} // namespace scd2::snapshot
