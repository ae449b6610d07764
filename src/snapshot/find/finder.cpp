#include "snapshot/find/finder.h"

#include "snapshot/find/matching.h"

namespace scd2::snapshot {

std::span<const Finder *const> finders() {
    static const Finder recent_rows{"recent rows", find_recent_rows};
    static const Finder fingerprint{"fingerprint", find_by_fingerprints};
    static const std::array<const Finder *, 3> all{&cluster_finder, &recent_rows, &fingerprint};
    return all;
}

} // namespace scd2::snapshot
