// Stage 5: finding candidates.
//
// A finder only discards. It may drop a key that is certainly unchanged: one with exactly one source row,
// an open version that is no tombstone, and no difference in any column that could make the run write.
// It may also drop an open version that has no source row, if that absence cannot delete it,
// and the events of a log that delivered_until() covers.
#pragma once

#include "pg/progress.h"
#include "snapshot/candidates.h"
#include "snapshot/recent_rows.h"

namespace scd2::snapshot {

// Reads both sides into `candidates` and returns the finder's name. A new table has no open side.
const char *find_candidates(const Definition &definition, SourceSide &source, OpenSide *open,
                            RecentRows &recent, Candidates &candidates, pg::Progress &progress);

} // namespace scd2::snapshot
