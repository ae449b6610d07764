// Which versions the calls after a run have written, for scd2_since().
#pragma once

#include "table/history.h"

namespace scd2::runlog {

struct WrittenIds {
    bool all = false;
    pg::Vec<uint64> hashes; // sorted, from UndoRecord::hash_id(); the removed ids are among them
    pg::Strings removed;    // sorted and distinct; some may be back

    // Raises 22023 if the run is not the table's, and 55000 if the log no longer has all calls after it.
    static WrittenIds after(const table::History &history, int64 run_id);
};

} // namespace scd2::runlog
