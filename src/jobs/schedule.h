// Schedules, which pg_cron carries out.
#pragma once

namespace scd2::jobs {

// Forgets the job's schedule, and takes it out of pg_cron if it is there.
void unschedule(const char *job);

} // namespace scd2::jobs
