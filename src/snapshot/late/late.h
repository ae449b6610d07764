// The runs that may change the past. They stand in for decide(), and add to `rewrites` whatever a Timeline
// makes.
#pragma once

#include "pg/progress.h"
#include "snapshot/find/candidates.h"
#include "snapshot/outcome.h"

namespace scd2::snapshot {

// The candidates are a log's new events. Those that are not late go to `edits`, which must be applied second.
void decide_log(const Plan &plan, Candidates &candidates, store::Edits &edits, store::Edits &rewrites,
                Outcome &outcome, pg::Progress &progress);

// The candidates are all rows of an extract that turned up late.
void decide_backfill(const Plan &plan, Candidates &candidates, store::Edits &rewrites, Outcome &outcome,
                     pg::Progress &progress);

} // namespace scd2::snapshot
