// What a cluster must be like before a history table in it is written.
#pragma once

#include "pg/server.h"

namespace scd2::citus {

// Raises 55000 unless this is the coordinator, and Citus has put the extension on the workers.
void check_cluster();

// For a table in shards: checks the cluster, and raises 40001 while a worker has yet to learn the fate of a
// transaction that wrote the table, or if a shard has moved since the transaction's snapshot.
void check_ready_to_write(Oid relid);

} // namespace scd2::citus
