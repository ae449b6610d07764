// The closed versions of those candidate keys whose past the rules need: mostly new and returning ones.
#pragma once

#include "pg/progress.h"
#include "snapshot/candidates.h"

namespace scd2::snapshot {

class Pasts {
public:
    // Goes through the candidates once, and queries the table for the keys that need it.
    Pasts(const Definition &definition, Candidates &candidates, pg::Progress &progress);

    // For a staged row's key. Keys must come in the candidates' order.
    Past of(const TupleTableSlot *key, bool has_open_version);
    void end() { versions_.end(); }

private:
    void read_versions(pg::Spool &keys, bool null_parts, pg::Progress &progress);

    const Definition &definition_;
    pg::Sorter versions_; // the key, then valid_from, valid_to and updated_at
};

} // namespace scd2::snapshot
