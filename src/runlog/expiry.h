// Keeping the run log bounded. Runs do it themselves, so nothing has to be scheduled.
#pragma once

namespace scd2::runlog {

// Removes what has expired: the table's own old runs, and what tables that no longer run have left behind.
// The table's run lock must be held. It waits for no run on another table.
void expire_runs(const char *table_id);

} // namespace scd2::runlog
