// What is usual for one history table, from its last few snapshots. It is small enough to be kept in one
// row, so neither a run nor scd2_status has to read the log.
#pragma once

#include "pg/text.h"

namespace scd2::runlog {

struct Run;

// Each series is oldest first.
struct Trend {
    std::optional<int64> run_id; // of the last snapshot
    std::optional<TimestampTz> finished_at;
    pg::Vec<int64> intervals; // between snapshots, in microseconds
    pg::Vec<int64> changes;   // per snapshot
    pg::Vec<int64> updates;   // per snapshot that wrote
    pg::Vec<int64> deletes;
    pg::Strings alerts; // the last snapshot's, and those of the day before it
    pg::Vec<TimestampTz> alerted_at;

    // unusual_deletes and unusual_updates, if the run deserves them.
    pg::Strings unusual(const Run &run) const;
    // The trend once this run has finished.
    Trend after(const Run &run, const pg::Strings &run_alerts, TimestampTz now) const;
    // In microseconds. Unknown until there have been a few runs.
    std::optional<int64> usual_interval() const;
};

} // namespace scd2::runlog
