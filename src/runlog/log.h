// The run log, and what one run leaves for the next. Their tables belong to the extension's owner.
#pragma once

#include "pg/spi.h"
#include "runlog/trend.h"
#include "runlog/undo_record.h"
#include "table/history.h"

namespace scd2::runlog {

struct Counts {
    int64 inserted = 0;
    int64 updated = 0;
    int64 deleted = 0;
    int64 overwritten = 0;
    int64 unchanged = 0;
    int64 stale = 0;
    int64 late = 0;

    bool wrote() const { return inserted + updated + deleted + overwritten + late > 0; }
    void operator+=(const Counts &more) {
        *this = {inserted + more.inserted,
                 updated + more.updated,
                 deleted + more.deleted,
                 overwritten + more.overwritten,
                 unchanged + more.unchanged,
                 stale + more.stale,
                 late + more.late};
    }
};

// No run has yet shown that the source's keys match the stored ones.
constexpr int64 unproven_key = 0;

// What is known about the remembered events. Times are on the table's scale.
struct EventMemory {
    std::optional<int64> kind; // a hash of how they are named; nothing if there are none
    std::optional<Timestamp>
        inherited_until; // the table had versions up to then before any event was remembered
    std::optional<Timestamp> forgotten_until; // a prune has dropped events up to then
    bool had_rows = false;                    // the table, after the last call
};

// Everything here may be missing: the log does not travel with a dump of one table.
struct Memory {
    std::optional<TimestampTz> written_at;  // the run time of the last snapshot that wrote
    std::optional<TimestampTz> observed_at; // the latest run time of any snapshot that is not undone
    pg::Strings source_columns;
    pg::Vec<int64> source_origins;             // Source::origins
    std::optional<int64> key_types;            // a hash of the source's types in the key, or `unproven_key`
    std::optional<int64> definition;           // a hash of it
    bytea *bookmark = nullptr;                 // the recent-rows finder's
    std::optional<TimestampTz> observed_since; // the run times of all snapshots from then on are known
    std::optional<Timestamp> pruned_until;
    EventMemory events;

    // These two are the log's own business. Pass them from recall() to record() as they are.
    std::optional<TimestampTz> logged_at;
    Trend trend;
};

// One call that changed, or could have changed, a history table.
struct Run {
    const char *action = "snapshot";
    Jsonb *arguments = nullptr;
    TimestampTz started_at = GetCurrentTimestamp();
    TimestampTz run_at = started_at;
    bool created = false;
    Counts counts;
    const char *finder = nullptr;
    pg::Strings schema_changes;
    pg::Strings alerts;
    UndoRecord *undo = nullptr;
    std::optional<int64> undoes;
};

// The table must be adopted and locked. A table that turns out to be a copy of another gets an id of its
// own, unless `writing` is false. A writer gets 40001 if its snapshot misses a run.
Memory recall(table::History &history, bool writing);

// Logs the run, replaces the memory and returns the run's id.
int64 record(const table::History &history, const Run &run, const Memory &memory);

// Clears the arguments of the table's logged calls, and returns every name that it has had in them.
pg::Strings forget_arguments(const table::History &history);

// Whether a transaction other than this one has logged a snapshot of the table since then.
bool another_has_run_since(TimestampTz time, const table::History &history);

// Removes what has expired: the table's own old runs, and what tables that no longer run have left behind.
// The table's run lock must be held. It waits for no run on another table.
void expire_runs(const char *table_id);

} // namespace scd2::runlog
