// Foreign tables, whose rows can be older than the run.
//
// postgres_fdw takes a remote snapshot when a transaction first plans or reads one, and keeps it to the end,
// at every isolation level and through ROLLBACK TO. Rows older than another run's would revert that run.
#pragma once

#include "snapshot/queries.h"

namespace scd2::snapshot {

// If the transaction may have a remote snapshot already, a time that is no later than it. Ask once the run
// has its turn, and before it touches the source. Nothing for a dry run, which takes no turn.
std::optional<TimestampTz> earliest_remote_snapshot(const Options &options);

// Raises 40001 if the queries may read a foreign table, and another transaction has run since `earliest`.
void check_remote_snapshot(std::optional<TimestampTz> earliest, const Plan &plan, const Queries &queries);

} // namespace scd2::snapshot
