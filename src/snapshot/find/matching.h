// The two finders that match the source's rows with the open versions on this server.
#pragma once

#include "snapshot/find/finder.h"

namespace scd2::snapshot {

// Matches only keys, and passes on those with a row or version that the previous run did not see.
bool find_recent_rows(const Search &search);

bool find_by_fingerprints(const Search &search);

} // namespace scd2::snapshot
