// What a job that captures leaves for its next run. The bytes are capture's own business.
#pragma once

#include "table/history.h"

namespace scd2::runlog {

struct StoredPositions {
    const bytea *packed = nullptr;
    bool committed = true; // false if this transaction wrote them
};

StoredPositions read_positions(const char *slot);
// Null forgets them.
void store_positions(const char *slot, const bytea *packed);

struct Capturer {
    Oid role;
    const char *job;
};

// The jobs of all roles that track the table with a publication.
pg::Vec<Capturer> capturers_of(Oid history);

// Whether the table's last snapshot had a publication among its arguments. Unlike a position, that is dumped.
bool was_captured(const table::History &history);

} // namespace scd2::runlog
