// What a run found and did.
#pragma once

#include "snapshot/plan.h"

namespace scd2::snapshot {

struct Outcome {
    runlog::Counts counts;
    Impact impact;
    runlog::UndoRecord *undo = nullptr;
    const char *finder = nullptr; // none for a new table
    int64 future_rows = 0;
    const char *first_future_key = nullptr;
    int64 fallen_rows = 0;              // changes whose updated_at fell
    int64 *updates_by_column = nullptr; // the updated keys in which it differs, if it can cause a version
    int64 open_count = 0;               // of versions, afterwards
    bytea *bookmark = nullptr;
};

// Raises the run's warnings and notices, and completes its row for the log.
void report(const Plan &plan, const Outcome &outcome, const Guards &guards, runlog::Run &run);

runlog::Memory memory_after(const Plan &plan, const Outcome &outcome, const runlog::Run &run);

} // namespace scd2::snapshot
