// The way of jobs through the dump's gate. Unlike the run log, a role may restore its own.
#pragma once

#include "pg/result_rows.h"

namespace scd2::runlog {

void dump_jobs(pg::ResultRows &result);

// Returns false if the entry belongs to the run log. It needs no SPI connection.
bool restore_if_of_job(const char *kind, Datum entry);

} // namespace scd2::runlog
