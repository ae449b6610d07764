// Keeping other calls away from a table that a job tracks.
#pragma once

#include "snapshot/plan.h"

namespace scd2::snapshot {

// The same for any two calls that store the same, however they are spelled.
int64 hash_of_call(const Plan &plan, const Options &options);

// Trips a guard if a job tracks the table with another call, and refuses to store what the job excludes.
void guard_tracked_table(const Plan &plan, const Options &options, Guards &guards);

} // namespace scd2::snapshot
