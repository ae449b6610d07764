// scd2_current(), scd2_as_of() and scd2_between(): functions that the planner sees through.
//
// The planner inlines SQL functions, but their bodies cannot name a table that is known only by its row type.
// So each has a placeholder for a body, which a hook replaces with the real query as soon as it is analyzed.
// The rewriter comes afterwards, so privileges and row-level security apply as if the caller had written that
// query. Nothing needs preloading: the planner first calls the support function, which loads this library.
#pragma once

namespace scd2::lookup {

void install_inlining_hook();

} // namespace scd2::lookup
