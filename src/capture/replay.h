// Putting a backlog before the rules, key by key. Each transaction is to them a run at the time of its
// commit.
#pragma once

#include "capture/omissions.h"
#include "snapshot/outcome.h"

namespace scd2::capture {

struct Replayed {
    int64 touched_keys = 0;       // that were live before, and are no longer as they were
    int64 lost_changes = 0;       // for want of an omitted value
    bool may_be_outdated = false; // such a value in a new version
};

// Writes the versions, and adds to the outcome.
Replayed replay(const snapshot::Plan &plan, snapshot::SourceRows &source, Backlog &backlog,
                const Precedents &precedents, bool dry_run, snapshot::Outcome &outcome,
                pg::Progress &progress);

} // namespace scd2::capture
