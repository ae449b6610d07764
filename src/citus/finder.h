// The pushdown finder, for a source and a table that lie side by side in shards. Both functions return false,
// having read nothing, where they do not apply.
#pragma once

#include "snapshot/find/finder.h"

namespace scd2::citus {

// The workers compare their shards, and return only what may differ.
bool find_on_workers(const snapshot::Search &search);

// Fills a new table shard by shard, if no source row's fate depends on another's.
bool load_on_workers(const snapshot::Plan &plan, snapshot::Outcome &outcome, pg::Progress &progress);

} // namespace scd2::citus
