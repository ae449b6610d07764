// Statements that Citus sends to its workers.
#pragma once

#include "citus/settings.h"
#include "exec/spool.h"
#include "pg/spi.h"

namespace scd2::citus {

// The qualified name of one of the extension's functions.
const char *function_sql(const char *name);

// "left = right" by the type's equality, with no cast that would keep Citus from seeing a join of columns.
const char *joinable_equal_sql(Oid type, const char *left, const char *right);

bool can_plan(const pg::Select &query);
// Whether Citus can plan the query so that each shard's part stays with that shard.
bool runs_shard_by_shard(const pg::Select &query);

// Workers cannot read a spool. These run the statement with its rows as the table `name`, once for each
// batch of them, and with fixed settings. The first returns the number of rows written.
int64 run_over(exec::Spool &rows, const char *name, const char *statement);
void stream_over(exec::Spool &rows, const char *name, const char *query, pg::RowHandler handler);

} // namespace scd2::citus
