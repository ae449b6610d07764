// Writing what a run has decided, and filling a new table.
#pragma once

#include "snapshot/find/candidates.h"
#include "snapshot/outcome.h"
#include "store/backend.h"

namespace scd2::snapshot {

// These two return what a store::Backend does.
TransactionId write(const Plan &plan, store::Edits &edits, pg::Progress &progress);

// Streams the source into a new table. Building its unique index afterwards finds any duplicate key.
TransactionId load(const Plan &plan, SourceRows &source, store::Edits &edits, Outcome &outcome,
                   pg::Progress &progress);

// Indexes a table that this run created, which is fastest once it is full, and analyzes it.
void index_new_table(const Plan &plan, pg::Progress &progress);

} // namespace scd2::snapshot
