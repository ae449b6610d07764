// One key's version at a moment.
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// A query for `outputs` of that version, whose alias is t. `time` may be of any type.
const char *version_at_sql(const Table &target, const char *outputs, const char *matches_key,
                           const char *time);

} // namespace scd2::lookup
