// Finding, in one pass and without sorting the table, the keys that may break an invariant.
#pragma once

#include "admin/versions.h"

namespace scd2::admin {

// Every key with a fault is in the set, and with `gaps` every key with a gap. Null stands for all keys.
const KeySet *find_suspects(Versions &versions, bool gaps);

} // namespace scd2::admin
