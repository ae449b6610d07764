// One run on one table, in two halves, so that several can share a snapshot and a run time.
#pragma once

#include "snapshot/outcome.h"
#include "snapshot/queries.h"
#include "snapshot/tracked.h"

namespace scd2::snapshot {

// It needs an SPI connection, and lives in the current memory context.
class Run {
public:
    // Takes every lock, and creates, takes over or alters the table.
    explicit Run(const pg::NamedArguments &arguments);

    // Reads under the active snapshot, writes and logs. Both the snapshot and the clock must postdate every
    // wait for a lock. Returns the run's id, unless it is a dry run.
    std::optional<int64> finish(TimestampTz clock);

    const Plan &plan() const { return plan_; }
    int64 call_hash() const { return hash_of_call(plan_, options_); }

    runlog::Run record;

private:
    Outcome compare_and_write();

    const Options options_;
    Guards guards_;
    Plan plan_;
    std::optional<Queries> queries_;
};

} // namespace scd2::snapshot
