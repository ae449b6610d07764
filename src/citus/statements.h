// Statements that Citus sends to its workers.
#pragma once

#include "pg/spi.h"
#include "pg/spool.h"

namespace scd2::citus {

// The qualified name of one of the extension's functions.
const char *function_sql(const char *name);

// "left = right" by the type's equality, with no cast that would keep Citus from seeing a join of columns.
const char *joinable_equal_sql(Oid type, const char *left, const char *right);

// Citus converts the text in binary rows as if they came from the client, or went to it. Not within `body`.
void in_database_encoding(pg::Callback<void()> body);

// Citus prints a statement's constants in the session's formats, and workers read them in their own. Within
// `body`, they are printed in formats that cannot be misread. Input is read as before. It implies the above.
void with_portable_constants(pg::Callback<void()> body);

bool can_plan(const pg::Select &query);
// Whether Citus can plan the query so that each shard's part stays with that shard.
bool runs_shard_by_shard(const pg::Select &query);

// Workers cannot read a spool. These run the statement with its rows as the table `name`, once for each
// batch of them, and with fixed settings. The first returns the number of rows written.
int64 run_over(pg::Spool &rows, const char *name, const char *statement);
void stream_over(pg::Spool &rows, const char *name, const char *query, pg::RowHandler handler);

} // namespace scd2::citus
