// Following a query's output columns back to the tables that they come from.
#pragma once

#include "pg/text.h"

namespace scd2::citus {

// A table's column that an output repeats as it is, never padded with NULL by an outer join.
struct Origin {
    Oid relid;
    AttrNumber column;
    bool one_to_one; // no row of the table gives more than one row of the query
};

// One for each of the query's columns, with an invalid relid where there is no such column.
pg::Vec<Origin> origins_of(const char *query_sql);

// Whether its table is distributed by the hash of that column.
bool is_sharded_on(const Origin &origin);

// Whether a unique index shows that no two rows of the query are equal in all of these outputs.
bool are_unique(const pg::Vec<Origin> &outputs);

} // namespace scd2::citus
