// Functions that the planner sees through.
//
// The planner inlines SQL functions, but their bodies cannot name a table that is known only by its row type.
// So each has a placeholder for a body, which a hook replaces with the real query as soon as it is analyzed.
// The rewriter comes afterwards, so privileges and row-level security apply as if the caller had written that
// query. Nothing needs preloading: the planner first calls the support function, which loads this library.
//
// For scd2_diff(), scd2_changes() and scd2_join(), the real query calls a C function in a select list. There
// its rows flow on one at a time, whereas in FROM the server would first write them all to a temporary file.
#pragma once

namespace scd2::lookup {

void install_inlining_hook();

} // namespace scd2::lookup
