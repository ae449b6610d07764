// A table's key in the queries that lookups make. The table's alias is t.
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// SQL for each part. The query's trees must start with key_trees().
pg::Strings key_sql(const Table &target);
List *key_trees(const Table &target);

} // namespace scd2::lookup
