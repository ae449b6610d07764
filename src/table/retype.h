// Giving a stored column another type.
#pragma once

#include "table/history.h"

namespace scd2::table {

// The ALTER TABLE subcommand. It means the same in every session.
const char *retype_sql(const History &history, const pg::Column &stored, const pg::Column &wanted);

// Raises 42804 for a source column that would be stored as `wanted`. The hint converts the column if that
// keeps every stored value, and otherwise sets it aside. It reads the table.
[[noreturn]] void refuse_unrelated_type(const History &history, const pg::Column &stored,
                                        const pg::Column &source, const pg::Column &wanted, bool blocked);

} // namespace scd2::table
