// The query that stands for scd2_as_of(NULL::t, at, key).
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// `types` are those of the three parameters.
Query *keyed_version_query(const Table &target, const pg::Vec<Oid> &types);

} // namespace scd2::lookup
