// Source columns that were renamed, or seem to have been.
#pragma once

#include "runlog/log.h"
#include "snapshot/guard.h"
#include "snapshot/source.h"

namespace scd2::snapshot {

struct Target;

struct Rename {
    const char *from;
    const char *to;
};

// Those since the previous run that the catalog shows.
pg::Vec<Rename> find_renames(const table::History &history, const runlog::Memory &memory,
                             const Source &source);

// Trips a guard, and returns true, if a column that the source has gained holds what one in `removed` did.
// It reads a sample of the source.
bool guard_against_renames(const Target &target, const Source &source, const pg::Strings &removed,
                           Guards &guards);

} // namespace scd2::snapshot
