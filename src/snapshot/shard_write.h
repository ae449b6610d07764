// Writing a history table that Citus keeps in shards. All of it commits as one distributed transaction.
#pragma once

#include "pg/progress.h"
#include "snapshot/judge.h"

namespace scd2::snapshot {

// Like write_changes(), but a version is found by its key: a place in a heap means nothing here.
void write_to_shards(const Definition &definition, Changes &changes, pg::Progress &progress);

} // namespace scd2::snapshot
