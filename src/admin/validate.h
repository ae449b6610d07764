// Checking a history table against its invariants.
#pragma once

#include "admin/call.h"

namespace scd2::admin {

struct Problem {
    const char *name;
    pg::Values key;
    const char *detail;
};

// Reports problems in order of their key, and repeated ids last.
void find_problems(store::Scan &versions, bool gaps, pg::Callback<void(const Problem &)> report);

// Every key with a fault is in the set, and with `gaps` every key with a gap. Null stands for all keys.
const store::KeySet *find_suspects(store::Scan &versions, bool gaps);

} // namespace scd2::admin
