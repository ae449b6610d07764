// Running a job on behalf of another call.
#pragma once

#include "pg/server.h"

namespace scd2::jobs {

// Runs each job that captures into this table, for this table alone and as the job's own role.
void apply_captured_changes(Oid history);

} // namespace scd2::jobs
