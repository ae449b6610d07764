// The `key` argument of scd2_lookup(), scd2_history() and scd2_as_of().
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// A value for each part of the table's key, of the part's type. The argument is the one value, or else an
// array, a row, or jsonb such as scd2_diff() returns.
// Nothing if no row can have that key.
std::optional<pg::Vec<pg::Parameter>> read_key(const Table &target, Datum value, Oid type);

} // namespace scd2::lookup
