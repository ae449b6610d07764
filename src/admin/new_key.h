// The columns of a table's new key, which every version must have.
#pragma once

#include "table/history.h"

namespace scd2::admin {

// Raises 55000 if the table has rows, and a column that is new to the key is missing or NULL in all of them.
table::Key parse_stored_key(const table::History &history, const char *list);

// Adds the columns of the key in `list` that the table lacks. Where a version has NULL in a column that is
// new to the key, it gets the value of the row in `source` that has its present key. Returns how many
// versions did.
int64 fill_key_columns(table::History &history, const char *list, const char *source, pg::Strings &changes);

} // namespace scd2::admin
