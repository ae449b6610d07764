// Making a history table: creating one, or taking over one that dbt or its owner made.
#pragma once

#include "table/history.h"

namespace scd2::table {

// dbt's meta columns, in dbt's order and with the types that a new table gives them.
pg::Columns meta_columns(const History &history, bool tombstones);

// The history table whose name differs from this qualified one only in letter case, or InvalidOid.
Oid find_namesake(const RangeVar *name);

// Creates an empty table with history.all_columns, and its schema if need be.
Oid create_table(const RangeVar *name, const History &history);

bool has_rows(const History &history, int64 more_than = 0);

// Whether the column is not NULL in some row of `from`, which is a FROM clause's contents.
bool has_values(const char *from, const char *column);

// Refuses a takeover that would have to guess a part of the layout. It reads the table.
void check_nothing_to_guess(const History &history, const LayoutOptions &options);

// Without one, a publication would forbid closing a version. Partitions may come at any time.
void ensure_replica_identity(const History &history);

// Stores the layout, under a new id if it has none, and gives the table a replica identity.
void adopt(History &history, const Key &key);

} // namespace scd2::table
