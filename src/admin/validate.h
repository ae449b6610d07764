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

} // namespace scd2::admin
