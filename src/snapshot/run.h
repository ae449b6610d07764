// One run on one table, in two halves, so that several can share a snapshot and a run time.
#pragma once

#include "pg/progress.h"
#include "snapshot/find/candidates.h"
#include "snapshot/outcome.h"
#include "snapshot/queries.h"
#include "snapshot/tracked.h"

namespace scd2::snapshot {

// Writes changes that are known without a comparison, and returns whether the table is then up to date.
// Unless it names itself as the finder, it must have written nothing.
using Feed = pg::Callback<bool(SourceRows &, Outcome &, pg::Progress &)>;

// It needs an SPI connection, and lives in the current memory context.
class Run {
public:
    // Takes every lock, and creates, takes over or alters the table.
    explicit Run(const pg::NamedArguments &arguments);

    // Reads under the active snapshot, writes and logs. Both the snapshot and the clock must postdate every
    // wait for a lock. Returns the run's id, unless it is a dry run.
    std::optional<int64> finish(TimestampTz clock, const Feed *feed = nullptr);

    const Options &options() const { return options_; }
    const Plan &plan() const { return plan_; }
    int64 call_hash() const { return hash_of_call(plan_, options_); }

    runlog::Run record;
    exec::Spool *extract = nullptr; // the rows to take for the source's

private:
    Outcome feed_or_compare(const Feed *feed);
    TransactionId decide_and_write(Candidates &candidates, store::Edits &edits, Outcome &outcome,
                                   pg::Progress &progress);
    void compare_and_write(SourceRows &source, Outcome &outcome, pg::Progress &progress);

    const Options options_;
    Guards guards_;
    Plan plan_;
    std::optional<Queries> queries_;
};

} // namespace scd2::snapshot
