#include "runlog/log.h"

#include "runlog/access.h"

extern "C" {
#include "access/xact.h"
}

namespace scd2::runlog {
namespace {

// A table that runs seldom keeps this many runs, however old.
constexpr int64 runs_kept = 1000;

void expire_own(const char *table_id, TimestampTz horizon) {
    static SPIPlanPtr plan = nullptr;
    // The last old run that wrote stays, since an undo falls back to its run time. So does the last old call
    // that wrote, which tells scd2_since() how far back it can answer.
    run_as_owner(plan,
                 psprintf(R"(
        WITH marks AS (
            DELETE FROM {schema}.scd2_undo_marks WHERE (table_id, run_id, part) IN (
                SELECT table_id, run_id, part FROM {schema}.scd2_undo_marks
                WHERE table_id = $1::uuid AND logged_at < $2 FOR UPDATE SKIP LOCKED)),
        kept AS (
            DELETE FROM {schema}.scd2_kept WHERE (table_id, kind, run_id, part) IN (
                SELECT table_id, kind, run_id, part FROM {schema}.scd2_kept
                WHERE table_id = $1::uuid AND logged_at < $2 AND kind NOT IN ('events', 'observed')
                FOR UPDATE SKIP LOCKED)),
        runs AS (
            DELETE FROM {schema}.scd2_run_log
            WHERE table_id = $1::uuid AND finished_at < $2
              AND run_id < (SELECT run_id FROM {schema}.scd2_run_log WHERE table_id = $1::uuid
                            ORDER BY run_id DESC OFFSET $3 - 1 LIMIT 1)
              AND run_id IS DISTINCT FROM (
                  SELECT max(run_id) FROM {schema}.scd2_run_log
                  WHERE table_id = $1::uuid AND finished_at < $2 AND in_effect AND action = 'snapshot')
              AND run_id IS DISTINCT FROM (
                  SELECT max(run_id) FROM {schema}.scd2_run_log WHERE table_id = $1::uuid AND finished_at < $2 AND %s)
            RETURNING *)
        INSERT INTO {schema}.scd2_kept (table_id, kind, run_id, part, logged_at)
        SELECT table_id, 'observed', run_id, 0, run_at FROM runs WHERE action = 'snapshot' AND undone_by IS NULL
        ON CONFLICT DO NOTHING)",
                          may_have_written_sql),
                 {table_id, pg::Parameter::time(horizon), runs_kept});
}

void expire_abandoned(TimestampTz horizon) {
    // It looks through every table's rows, so once is enough for a job.
    static TimestampTz done_in = 0;
    if (std::exchange(done_in, GetCurrentStatementStartTimestamp()) == GetCurrentStatementStartTimestamp())
        return;
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH marks AS (
            DELETE FROM {schema}.scd2_undo_marks WHERE (table_id, run_id, part) IN (
                SELECT table_id, run_id, part FROM {schema}.scd2_undo_marks
                WHERE logged_at < $1 FOR UPDATE SKIP LOCKED)),
        dropped AS (
            DELETE FROM {schema}.scd2_tables WHERE table_id IN (
                SELECT table_id FROM {schema}.scd2_tables
                WHERE logged_at < $1 AND NOT EXISTS (SELECT FROM pg_class WHERE oid = target::oid)
                FOR UPDATE SKIP LOCKED)
            RETURNING table_id),
        kept AS (
            DELETE FROM {schema}.scd2_kept WHERE (table_id, kind, run_id, part) IN (
                SELECT table_id, kind, run_id, part FROM {schema}.scd2_kept
                WHERE logged_at < $1 AND kind NOT IN ('events', 'observed') OR table_id = ANY (ARRAY(TABLE dropped))
                FOR UPDATE SKIP LOCKED))
        DELETE FROM {schema}.scd2_run_log WHERE table_id = ANY (ARRAY(TABLE dropped)))",
                 {pg::Parameter::time(horizon)});
}

} // namespace

void expire_runs(const char *table_id) {
    TimestampTz horizon = GetCurrentTimestamp() - undo_days * USECS_PER_DAY;
    expire_own(table_id, horizon);
    // Above READ COMMITTED, meeting another run here would fail this one. For the same reason, a table gets a
    // day in which to tidy up after itself.
    if (!IsolationUsesXactSnapshot())
        expire_abandoned(horizon - USECS_PER_DAY);
}

} // namespace scd2::runlog
