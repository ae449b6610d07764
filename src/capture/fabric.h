// Hashes of what the catalogs say about a captured table. Whatever changes its rows without a trace in the
// log changes one of these.
#pragma once

#include "capture/publication.h"

namespace scd2::capture {

struct Fabric {
    uint64 shape = 0;      // of all the rest, and of the table's files, columns and unique indexes
    uint64 generation = 0; // of the expressions of its generated columns
    // One for each partition. It changes if the partition was rewritten, or was out of the log for a while.
    pg::Vec<uint64> leaves;

    // The table and its partitions must be locked.
    static Fabric of(const Publication &publication, Oid source);

    bool has_leaves_beyond(const Fabric &other) const { return !std::ranges::includes(other.leaves, leaves); }
    // Whether a row may have changed unseen between two of its logged changes. A new partition alone cannot
    // do that, and nor can a lost one.
    bool has_holes_since(const Fabric &earlier) const {
        return has_leaves_beyond(earlier) && earlier.has_leaves_beyond(*this);
    }
};

// These need no lock. They are invalid if there is none.
Oid file_of(Oid relid);
Oid toast_table_of(Oid relid);

// Changes when the table or one of its partitions is truncated, rewritten, attached or detached.
uint64 hash_of_files(Oid relid);

} // namespace scd2::capture
