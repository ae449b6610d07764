// Reading versions in order of key, then of start, then of end from the latest. Tombstones are left out.
#pragma once

#include "lookup/diff/window.h"

namespace scd2::lookup {

class OrderedVersions {
public:
    // Takes a tuple of the table's row type.
    using Handler = pg::Callback<void(HeapTupleData)>;

    // Passes the next versions to `handler`. Returns false if they were the last.
    virtual bool advance(Handler handler) = 0;
    virtual void close() = 0;
};

// The versions that the window selects, and at least those spanning ones that share a key with any of them.
OrderedVersions *read_in_order(const Table &target, const Window &window);
// The same, from the table's pages. Null if that cannot be done, or a query of this cost would be quicker.
OrderedVersions *sort_from_heap(const Table &target, const Window &window, Cost query_cost);

// The query for the versions that meet a condition. Its trees must start with key_trees().
const char *versions_sql(const Table &target, const char *condition);
// The version in a row of that query.
HeapTupleData version_in(TupleTableSlot *row);

} // namespace scd2::lookup
