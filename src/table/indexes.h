// A history table's indexes. A key that cannot be indexed gets none.
#pragma once

#include "table/history.h"

namespace scd2::table {

// The unique index on the key of the open versions in one table or partition.
struct OpenIndex {
    Oid table;
    Oid index;
    const char *name;
};

// Creates that index wherever it is missing and the caller owns the table. Each partition gets its own,
// because a unique index on their parent would have to include the partitioning columns.
// Several open versions of a key raise 23505. Returns the indexes that there are.
pg::Vec<OpenIndex> ensure_open_indexes(const History &history, const Key &key);

// The index on the key and dbt_valid_from. The second creates it, unless there is one.
bool has_lookup_index(const History &history, const Key &key);
void ensure_lookup_index(const History &history, const Key &key);

// These make way for another layout. The second also drops the lookup index, unless it does more than that.
void drop_open_indexes(const History &history, const Key &key);
void drop_indexes(const History &history, const Key &key);

} // namespace scd2::table
