// Statements on the internal tables, which belong to the extension's owner.
#pragma once

#include "pg/spi.h"

namespace scd2::runlog {

// Whether a row of the run log may have changed versions.
constexpr const char *may_have_written_sql = R"((action <> 'snapshot' OR cardinality(schema_changes) > 0
    OR inserted + updated + deleted + overwritten + coalesce(late, 0) > 0))";

// Runs a fixed statement as that owner. {schema} in it stands for the tables' schema.
pg::Result run_as_owner(SPIPlanPtr &plan, const char *statement, pg::Parameters parameters);
// The same for a result of any size.
void stream_as_owner(const char *statement, pg::Parameters parameters, pg::RowHandler handler);

} // namespace scd2::runlog
