// Reading versions in order of key and then of start, for a Timeline. Tombstones are left out.
#pragma once

#include "lookup/window.h"

namespace scd2::lookup {

class OrderedVersions {
public:
    // Takes a tuple of the table's row type.
    using Handler = pg::Callback<void(HeapTupleData)>;

    // Passes the next versions to `handler`. Returns false if they were the last.
    virtual bool advance(Handler handler) = 0;
    virtual void close() = 0;
};

OrderedVersions *read_in_order(const Source &source, const Window &window);

// The query for versions in order. Its trees must start with key_trees().
const char *versions_sql(const Source &source, const char *condition, bool by_sorting = false);
List *key_trees(const Source &source);
// The version in a row of that query.
HeapTupleData version_in(TupleTableSlot *row);

} // namespace scd2::lookup
