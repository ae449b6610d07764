// Which of a table's columns a list of edits deals with.
#pragma once

#include "table/history.h"

namespace scd2::store {

struct Shape {
    pg::Columns columns;
    int supplied =
        columns.size(); // the first so many come from a source, and pass from a version to its tombstone
    int inserted = columns.size(); // in a new version, the table fills those after the first so many

    // All that a version must have to be put back exactly: `supplied`, the table's other plain columns, and
    // then those with a default or an identity. Generated columns follow from these.
    static Shape whole(const table::History &history, const pg::Columns &supplied);
};

} // namespace scd2::store
