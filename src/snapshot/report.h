// Telling the caller, the run log and the next run what happened.
#pragma once

#include "snapshot/outcome.h"

namespace scd2::snapshot {

// Raises the run's warnings and notices, and completes its row for the log.
void report(const Plan &plan, const Outcome &outcome, const Guards &guards, runlog::Run &run);

runlog::Memory memory_after(const Plan &plan, const Outcome &outcome, const runlog::Run &run);

} // namespace scd2::snapshot
