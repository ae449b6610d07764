// Whether a cluster and its shards are in a state to be read and written.
#pragma once

#include "pg/memory.h"

namespace scd2::citus {

// Raises 40001 if the transaction's snapshot predates the place of one of the relation's shards. Citus would
// read it in the new place, where that snapshot finds no rows. Call it after planning, which picks the
// places.
void check_snapshot_covers_shards(Oid relid);

// Runs `body`, and gives 40001 to the errors that mean that a shard has gone meanwhile, or is going.
void with_retry_after_moves(pg::Callback<void()> body);

// Raises 55000 unless this is the coordinator, and Citus has put the extension on the workers.
void check_cluster();

// For a table in shards: checks the cluster, and raises 40001 while a worker has yet to learn the fate of a
// transaction that wrote the table, or if a shard has moved since the transaction's snapshot.
void check_ready_to_write(Oid relid);

} // namespace scd2::citus
