// The pushdown finder: Citus's workers compare co-located shards, and return only what may differ.
#pragma once

#include "pg/progress.h"
#include "snapshot/candidates.h"

namespace scd2::snapshot {

// Returns false, having read nothing, unless the source and the table lie side by side in shards.
bool find_on_workers(const Definition &definition, SourceSide &source, OpenSide &open, Candidates &candidates,
                     pg::Progress &progress);

} // namespace scd2::snapshot
