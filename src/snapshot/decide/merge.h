// Bringing together each candidate key's source rows, open version and past, by the key's real equality.
#pragma once

#include "pg/progress.h"
#include "snapshot/decide/decider.h"

namespace scd2::snapshot {

// Adds to the edits and the outcome. Raises 23505 for a duplicate key in the source or the table.
void decide(const Plan &plan, Candidates &candidates, store::Edits &edits, Outcome &outcome,
            pg::Progress &progress);

// What to tell the user about a duplicate key in the source.
const char *duplicate_key_hint(OnDuplicate policy);

} // namespace scd2::snapshot
