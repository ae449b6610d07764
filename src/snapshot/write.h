// Stage 7: writing the changes. Versions are closed, in physical order, before any is inserted.
#pragma once

#include "pg/progress.h"
#include "snapshot/judge.h"

namespace scd2::snapshot {

// Both writers return the id of a subtransaction whose rows are exactly what the run decided, or
// InvalidTransactionId where a trigger or rule had a say.

// Raises 40001 if a version was changed by someone else after the run read it.
TransactionId write_changes(const Definition &definition, Changes &changes, pg::Progress &progress);

// Whether the table is new, and each source row becomes a version whatever the other rows are.
bool loads_row_by_row(const Definition &definition);
// Whether load() can stand in for finding, merging and writing.
bool can_load(const Definition &definition, const Changes &changes);
// Streams the source into a new table. Building its unique index afterwards finds any duplicate key.
TransactionId load(const Definition &definition, SourceSide &source, Candidates &candidates, Judge &judge,
                   Changes &changes, pg::Progress &progress);

// Indexes a table that this run created, which is fastest once it is full.
void index_new_table(const Definition &definition, pg::Progress &progress);

// What writing by SQL shares with writing to shards. The table is t, and a change is c.
pg::Strings overwrite_assignments(const Definition &definition);
pg::Spool spool_closes(Changes &changes, pg::Progress &progress);
void check_all_written(const table::History &history, int64 written, int64 wanted);
void restate_as_edited(ErrorData &error, const table::History &history);

} // namespace scd2::snapshot
