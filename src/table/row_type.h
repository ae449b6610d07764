// Letting a table's columns change under the views that look it up.
//
// NULL::t makes a view depend on the row type. Recent servers then change no column's type, because the view
// might hold a constant row, whose bytes would be misread. The columns that it uses are protected separately.
#pragma once

#include "pg/memory.h"

namespace scd2::table {

// The relations whose rules use an object: views and materialized views, mostly.
pg::Vec<Oid> views_using(Oid catalog, Oid object);

// The rules of the views that depend on the type but hold no such row.
pg::Vec<Oid> rules_that_only_name(Oid type);

// Makes those depend on the table instead, as plain views do. The table must be locked exclusively.
void release_row_type(Oid relid);

} // namespace scd2::table
