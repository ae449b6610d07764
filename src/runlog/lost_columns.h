// The stored columns that a table's source no longer has.
#pragma once

#include "table/history.h"

namespace scd2::runlog {

struct LostColumn {
    const char *name;
    TimestampTz after; // a version that starts later was written without it
};

// As far as the log knows them. It only reads, so it works on a standby and within a parallel query.
pg::Vec<LostColumn> lost_columns(const table::History &history);

} // namespace scd2::runlog
