// What Citus knows about a table. It is read from Citus's catalogs, so none of its headers are needed.
#pragma once

#include "table/history.h"

namespace scd2::citus {

bool is_installed();

// Nothing for an ordinary table. The relation must be locked.
std::optional<table::Distribution> distribution_of(Oid relid);

// The transactions that put the relation's shards where they are now.
pg::Vec<TransactionId> placement_writers(Oid relid);

// On a worker, the id of the shard that a relation is, or 0.
uint64 shard_id_of(Oid relid);

// Shards an empty table on `column`, alongside `partner` if their columns' types allow it.
void distribute(Oid relid, const char *column, Oid partner);

// Gives a new table to its schema's worker, if Citus distributes that schema.
void join_distributed_schema(Oid relid);

} // namespace scd2::citus
