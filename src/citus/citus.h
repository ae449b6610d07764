// Citus, which the rest knows only as a table::Cluster, a store::Backend and a snapshot::Finder.
#pragma once

#include "snapshot/find/finder.h"
#include "store/backend.h"

namespace scd2::citus {

// Registers those three, and the planner hook.
void install();

// The finder suits a source and a table that lie side by side in shards.
// The workers compare their shards, and return only what may differ.
bool find_on_workers(const snapshot::Search &search);

// Fills a new table shard by shard, if no source row's fate depends on another's.
bool load_on_workers(const snapshot::Plan &plan, snapshot::Outcome &outcome, pg::Progress &progress);

// All of it commits as one distributed transaction.
TransactionId write_to_shards(store::Edits &edits, pg::Progress &progress);

} // namespace scd2::citus
