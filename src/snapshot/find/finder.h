// Finders pick out the keys that may have changed. They only discard: see discard.h.
#pragma once

#include "pg/progress.h"
#include "snapshot/find/candidates.h"
#include "snapshot/find/recent_rows.h"
#include "snapshot/outcome.h"

namespace scd2::snapshot {

// A table with fewer keys is read whole in next to no time.
constexpr int64 large_table_keys = 10'000;
// The setting scd2.debug_assume_large_tables.
inline bool assume_large_tables = false;

// A finder need read neither the source nor the open versions, if it knows otherwise what they hold.
struct Search {
    const Plan &plan;
    SourceRows &source;
    OpenVersions &open;
    const RecentRows &recent;
    Candidates &candidates;
    pg::Progress &progress;
};

// The functions return false, having changed nothing, if they do not suit the run.
struct Finder {
    const char *name; // for scd2_runs
    // Fills the candidates and their counts.
    bool (*find)(const Search &);
    // If not null, fills a new table in a way of its own.
    bool (*load)(const Plan &, Outcome &, pg::Progress &) = nullptr;
};

// For a log: passes on the events that no earlier run has had, and no open versions.
bool find_new_events(const Search &search);

// For a few source rows: reads the open versions of their keys through the index, and those in the delete
// scope.
bool find_by_probes(const Search &search);

// Does what the next does, faster, for a key that is one integer with few gaps.
bool find_by_dense_keys(const Search &search);

// Matches only keys, and passes on those with a row or version that the previous run did not see.
bool find_recent_rows(const Search &search);

bool find_by_fingerprints(const Search &search);

// In the order in which they are tried; the last suits any run. The second is set when the library is loaded.
inline std::array finders{
    Finder{"new events", find_new_events},   Finder{},
    Finder{"probe", find_by_probes},         Finder{"recent rows, dense keys", find_by_dense_keys},
    Finder{"recent rows", find_recent_rows}, Finder{"fingerprint", find_by_fingerprints}};

} // namespace scd2::snapshot
