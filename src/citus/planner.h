// Letting Citus see the table behind scd2_current(), scd2_as_of() and scd2_between().
//
// Citus looks for its tables before the planner inlines functions. Inlined only then, a lookup would read
// the coordinator's empty shell of the table. So a hook that runs before Citus's inlines those lookups.
// It also prepares a run's queries: see citus/callers_text.h.
#pragma once

namespace scd2::citus {

// Does nothing unless Citus is loaded.
void install_planner_hook();

// Whether that hook is inlining a call now. It cannot for the query whose planning loads this library.
bool is_inlining_early();

} // namespace scd2::citus
