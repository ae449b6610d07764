// The source's columns, and what the call computes from each of its rows.
#pragma once

#include "pg/parse.h"
#include "snapshot/options.h"

namespace scd2::snapshot {

// A value that the source's query delivers: one of its columns, or an expression after them.
struct Selected {
    int position;
    pg::Column column; // of a base type, and named as the call wrote it
};

struct Source {
    const char *from_sql; // a qualified name, or a query in parentheses
    const char *alias;
    pg::Columns columns;
    // For each column, its runlog::column_origin(), or 0 if it is no table's.
    pg::Vec<int64> origins;
    pg::Strings excluded; // by exclude_cols; the rest of a run does not know these columns
    Oid relid;            // if the source is a name
    List *relations;      // all that it reads, through views and inlined functions too

    std::optional<Selected> updated_at;
    std::optional<Selected> deleted_when;
    std::optional<Selected> first_valid_from;
    std::optional<Selected> extracted_at;
    pg::Vec<Selected> order_by;

    pg::Strings outputs; // the select list

    const char *query_sql() const;
    // The type of a new table's time columns.
    Oid time_type() const;
};

// Locks the relations that the source names.
Source open_source(const Options &options);
// The same with all of its columns, and nothing computed from them.
Source open_whole_source(const char *text);

// The names in an exclude_cols argument, which need not be among the columns.
pg::Strings parse_excluded(const char *list, const pg::Columns &columns);

// As a `key` argument, or null if the relation has none.
const char *primary_key_of(Oid relid);

} // namespace scd2::snapshot
