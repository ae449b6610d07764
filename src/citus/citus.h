// Citus, which the rest knows only as a table::Cluster, a store::Backend and a snapshot::Finder.
#pragma once

namespace scd2::citus {

// Registers those three, and the planner hook.
void install();

} // namespace scd2::citus
