// Finding, in one pass and without sorting the table, the keys that may break an invariant.
#pragma once

#include "admin/call.h"

namespace scd2::admin {

// Every key with a fault is in the set, and with `gaps` every key with a gap. Null stands for all keys.
const store::KeySet *find_suspects(store::Scan &versions, bool gaps);

} // namespace scd2::admin
