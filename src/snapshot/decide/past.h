// The closed versions of the candidate keys that have no open one.
#pragma once

#include "pg/progress.h"
#include "snapshot/find/candidates.h"

namespace scd2::snapshot {

class Pasts {
public:
    // Goes through the candidates once, and queries the table for the keys that need it.
    Pasts(const Plan &plan, Candidates &candidates, pg::Progress &progress);

    // Keys must come in the candidates' order.
    Past of(pg::Values key, bool has_open_version);
    void end() { versions_.end(); }

private:
    const Plan &plan_;
    store::VersionSort versions_;
};

} // namespace scd2::snapshot
