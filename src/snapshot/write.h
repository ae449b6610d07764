// Stage 7: writing the changes. Versions are closed, in physical order, before any is inserted.
#pragma once

#include "pg/progress.h"
#include "snapshot/judge.h"

namespace scd2::snapshot {

// Both writers return the id of a subtransaction whose rows are exactly what the run decided, or
// InvalidTransactionId where a trigger or rule had a say.

// Raises 40001 if a version was changed by someone else after the run read it.
TransactionId write_changes(const Definition &definition, Changes &changes, pg::Progress &progress);

// Whether load() can stand in for finding, merging and writing.
bool can_load(const Definition &definition, const Changes &changes);
// Streams the source into a new table. Building its unique index afterwards finds any duplicate key.
TransactionId load(const Definition &definition, SourceSide &source, Candidates &candidates, Judge &judge,
                   Changes &changes, pg::Progress &progress);

// Indexes a table that this run created, which is fastest once it is full.
void index_new_table(const Definition &definition, pg::Progress &progress);

} // namespace scd2::snapshot
