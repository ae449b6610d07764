// Shards that are moved or split under a call.
#pragma once

#include "pg/memory.h"

namespace scd2::citus {

// Raises 40001 if the transaction's snapshot predates the place of one of the relation's shards. Citus would
// read it in the new place, where that snapshot finds no rows. Call it after planning, which picks the
// places.
void check_snapshot_covers_shards(Oid relid);

// Runs `body`, and gives 40001 to the errors that mean that a shard has gone meanwhile, or is going.
void with_retry_after_moves(pg::Callback<void()> body);

} // namespace scd2::citus
