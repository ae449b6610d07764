// Stage 6: bringing together each candidate key's source rows, open version and past, by the key's real
// equality, and handing them to the judge.
#pragma once

#include "pg/progress.h"
#include "snapshot/judge.h"

namespace scd2::snapshot {

// Raises 23505 for a duplicate key on either side.
void judge_candidates(const Definition &definition, Candidates &candidates, Judge &judge,
                      pg::Progress &progress);

// What to tell the user about a duplicate key in the source.
const char *duplicate_key_hint(OnDuplicate policy);

} // namespace scd2::snapshot
