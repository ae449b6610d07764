// Having the server analyze statements with lookups again.
//
// It does not know that such a statement depends on the table that a row type names. It does know that the
// statement depends on the lookup function, so that is what is declared to have changed.
#pragma once

#include "pg/server.h"

namespace scd2::lookup {

// Finds the functions in the extension's schema, for replan_lookups().
void learn_lookups(Oid schema);
// For this session's statements. It reads no catalog, so an invalidation callback may call it.
void replan_lookups();
// Whether replan_lookups() is running, so that a callback can tell it from a real change to a function.
bool is_replanning();

} // namespace scd2::lookup
