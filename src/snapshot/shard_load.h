// A first load that stays on Citus's workers.
#pragma once

#include "pg/progress.h"
#include "snapshot/judge.h"

namespace scd2::snapshot {

// Fills a new table shard by shard, and gives the judge the counts. Returns false, having read nothing,
// if a source row's fate depends on more than that row.
bool load_on_workers(const Definition &definition, const Changes &changes, Judge &judge,
                     pg::Progress &progress);

} // namespace scd2::snapshot
