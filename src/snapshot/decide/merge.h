// Bringing together each candidate key's source rows, open version and past, by the key's real equality.
#pragma once

#include "pg/progress.h"
#include "snapshot/decide/decider.h"
#include "snapshot/decide/winners.h"

namespace scd2::snapshot {

// Adds to the edits and the outcome. Raises 23505 for a duplicate key in the source or the table.
void decide(const Plan &plan, Candidates &candidates, store::Edits &edits, Outcome &outcome,
            pg::Progress &progress);

// Takes the next open version, and raises 23505 if its key has another.
store::Version take_open_version(const Plan &plan, store::VersionSort &open);

} // namespace scd2::snapshot
