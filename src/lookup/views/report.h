// An application's view, rewritten to read the past.
#pragma once

#include "table/views/view.h"

namespace scd2::lookup {

struct Report {
    table::ViewDefinition definition;
    pg::Strings caveats; // what its readers should know, if some of it may still show the present
};

// Returns the view that has a relation's rows at scd2.as_of, and raises an error if there is none.
using PastOf = pg::Callback<Oid(Oid relid)>;

// Needs fixed settings, and the role that is to own the report. Raises an error if it cannot be made.
Report report_of(Oid original, PastOf past_of);

} // namespace scd2::lookup
