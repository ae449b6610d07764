// Guards for a lookup whose table has changed since its statement began.
//
// The server locks the tables that a statement names as it analyzes it, and analyzes it again when they
// change. A lookup names only a row type, so it gets neither.
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// Locks the tables whose row types the call takes, so that those last while it is planned.
void lock_tables_of(const FuncExpr *call);

// Tells a query that is being planned of columns that were added to this function's rows. Raises 40001 if it
// uses a column that has since been dropped or changed its type.
void reconcile_columns(Query *query, const FuncExpr *call);

// Runs `body` under the active snapshot, or under the next statement's if the table was rewritten or got its
// layout after that one was taken. Raises 40001 if neither will do.
void with_snapshot(const Table &target, pg::Callback<void()> body);

// Null unless the active snapshot is older than a rewrite or the layout. Otherwise a condition that raises
// 40001 if the snapshot that the query runs under is too.
const char *snapshot_check_sql(const Table &target);

} // namespace scd2::lookup
