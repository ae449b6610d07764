// What is stored about jobs. Unless it says otherwise, each function reaches only the current role's rows.
// Names of tables are qualified and quoted.
#pragma once

#include "pg/spi.h"
#include "table/history.h"

namespace scd2::runlog {

// One call of scd2_track().
struct Definition {
    const char *id;
    const char *job;
    const char *source; // a name, a query or a pattern
    const char *target; // a name or a pattern
    pg::NamedArguments options;
    const char *publication;
    const char *search_path;
    const char *time_zone;
};

struct ExcludedColumn {
    const char *excluded_as; // in exclude_cols
    const char *name;        // when it was last seen
    const char *origin;      // column_origin(), or 0
    const char *place;       // a hash of the names of the source's columns up to this one
};

// One table that a definition covers. The names decide, and the ids follow a table that has lost its name.
struct TrackedTable {
    const char *id;
    const Definition *definition;
    const char *target;
    Oid history = InvalidOid;
    const char *source_name = nullptr; // null for a query
    Oid source = InvalidOid;
    pg::Vec<ExcludedColumn> excluded;
    std::optional<int64> call_hash;
    bool lacks_key = false;
    std::optional<TimestampTz> missing_since; // its source
    std::optional<int64> failed_run;          // unless it has succeeded since
    bool changed = false;                     // since it was read
};

// A table that a pattern leaves out, known by its name and by its id.
struct Omission {
    const char *id;
    const Definition *pattern;
    const char *source_name;
    Oid source;
    const char *excluded_as; // in `exclude`; null if it was untracked, or has a definition of its own
    bool changed = false;
};

struct Jobs {
    pg::Vec<Definition *> definitions;
    pg::Vec<TrackedTable *> tables;
    pg::Vec<Omission *> omissions;
    pg::Strings orphans; // ids of tables whose definition gave way to an existing one in a restore
};

Jobs read_jobs();
pg::Strings read_job_names();

void store(const Definition &definition);
void store(const TrackedTable &table);
void store(const Omission &omission);
// Deletes whichever row has this id, and a definition's tables and omissions with it.
void forget(const char *id);

// Returns the run's id.
int64 record_failure(const TrackedTable &table, TimestampTz started_at, const char *message);
// Of every role's jobs. A message may quote a row.
void forget_failure_messages(const table::History &history);

bool is_run_by_cron(const char *job);
// Null forgets the schedule.
void store_schedule(const char *job, const Interval *every, bool cron);

struct Tracker {
    Oid role;
    std::optional<int64> call_hash;
    pg::Vec<ExcludedColumn> excluded;
};

// Of all roles that may write the table, or could have made it if it is new, the one that has tracked it
// longest.
std::optional<Tracker> tracker_of(const table::History &history, bool is_new);

} // namespace scd2::runlog
