// A history table as lookups read it. Descriptions, and what is prepared from them, are kept for the session.
#pragma once

#include "exec/row.h"
#include "pg/cursor.h"
#include "pg/spi.h"
#include "table/history.h"

namespace scd2::lookup {

// It stays usable until the transaction ends, even if it is invalidated meanwhile.
struct Table {
    MemoryContext context; // for whatever is kept here
    table::History history;
    std::optional<table::Key> stored_key;
    TupleDesc row_type;
    pg::Vec<Oid> relations; // the table and its partitions
    ObjectAddress layout;   // each new layout is another object
    const char *extension;  // its schema, quoted
    Oid time_type;          // scd2_time

    bool is_current = false; // until it is invalidated

    // Made on first use.
    std::array<Query *, 3> inlined{};                        // by the number of times that the function takes
    std::array<std::optional<pg::Select>, 2> version_by_key; // as a row, and as jsonb
    std::optional<pg::Select> versions_by_key;

    // These check that the caller may read the table, and lock it.
    static Table &of_table(Oid relid);
    static Table &of_row_type(Oid type);

    // Raises 55000 for a table that only dbt has written.
    const table::Key &key() const;
    // For a table without a layout, zoneless times are in the session's zone.
    pg::TimeScale scale() const;
    // The whole row of the table as t.
    const char *row_sql() const;
    // Reads these columns from tuples of the row type.
    exec::Row view(const pg::Strings &columns) const;
    // Starts a query on the table.
    pg::Cursor read(const char *sql, List *trees) const;
};

// The relation whose row type this is, if any. Raises 40001 if the type is gone.
Oid table_of(Oid type);

// Copies a value of a row type over what `buffer` held.
Datum copy_row(StringInfo buffer, Datum row);

} // namespace scd2::lookup
