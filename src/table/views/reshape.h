// The changes to a view's columns that CREATE OR REPLACE VIEW refuses. These need fixed settings, and the
// rights of the view's owner.
#pragma once

#include "pg/columns.h"

namespace scd2::table {

pg::Columns view_columns(Oid view);

// Whether the wanted columns are the view's with any more at the end, or else differ from them in types
// alone, or else in names, order or number.
enum class Difference { additions, types, names };
Difference compare_columns(Oid view, const pg::Columns &wanted);

// These two go by position.
void rename_columns(Oid view, const pg::Columns &wanted);
// Replace the view's query at once afterwards. Raises 2BP01 if anything uses a column that changes.
void retype_columns(Oid view, const pg::Columns &wanted);

// Drops the view, and gives the one that `create` makes under its name the same grants.
void recreate_with_grants(Oid view, pg::Callback<void()> create);

} // namespace scd2::table
