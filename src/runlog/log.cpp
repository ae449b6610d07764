#include "runlog/log.h"

#include "pg/errors.h"
#include "runlog/access.h"
#include "table/adopt.h"
#include "table/cluster.h"

extern "C" {
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/array.h"
}

namespace scd2::runlog {
namespace {

pg::Result read_memory(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan, R"(
        SELECT target::oid, target_name, written_at, source_columns, definition, bookmark, logged_at,
               snapshot_id, snapshot_at, intervals, changes, updates, deletes, alerts, alerted_at,
               coalesce(observed_at, (SELECT max(run_at) FROM {schema}.scd2_run_log
                                      WHERE table_id = $1::uuid AND action = 'snapshot' AND undone_by IS NULL)),
               coalesce(source_origins, ARRAY[]::bigint[]), key_types,
               observed_since, pruned_until, events_kind, inherited_until, forgotten_until, had_rows
        FROM {schema}.scd2_tables WHERE table_id = $1::uuid)",
                        {history.layout.id});
}

// Every run updates the table's row, so locking it fails if the transaction's snapshot has missed one.
void check_no_run_missed(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    pg::rewording(
        [&] {
            run_as_owner(plan, "SELECT FROM {schema}.scd2_tables WHERE table_id = $1::uuid FOR UPDATE",
                         {history.layout.id});
        },
        [&](ErrorData &error) {
            if (error.sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE) {
                pg::restate(error, error.sqlerrcode,
                            psprintf("another run on %s committed after this transaction began", history.sql),
                            "Retry the transaction.");
                error.context = nullptr;
            }
        });
}

// Whether this table is the remembered one restored from a dump, and not a copy that stands beside it.
bool replaces(const table::History &history, Oid remembered, const char *remembered_name) {
    if (!pg::same(remembered_name, history.sql))
        return false;
    LockRelationOid(remembered, AccessShareLock);
    std::optional<table::Layout> other =
        table::is_history_table(remembered) ? table::read_layout(remembered) : std::nullopt;
    UnlockRelationOid(remembered, AccessShareLock);
    return !other || !pg::same(other->id, history.layout.id);
}

// For arrays of bigint or timestamptz that have no NULLs.
pg::Vec<int64> series_in(const pg::Result &row, int column) {
    const ArrayType *array = DatumGetArrayTypeP(row.value(0, column).value_or(0));
    pg::Vec<int64> series;
    for (int i = 0; i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i++)
        series.push(reinterpret_cast<const int64 *>(ARR_DATA_PTR(array))[i]);
    return series;
}

pg::Parameter series(const pg::Vec<int64> &numbers, Oid type = INT8OID) {
    pg::Vec<Datum> items = numbers.map([](int64 number) { return Int64GetDatum(number); });
    return {get_array_type(type),
            PointerGetDatum(construct_array(items.begin(), items.size(), type, sizeof(int64), FLOAT8PASSBYVAL,
                                            TYPALIGN_DOUBLE))};
}

pg::Parameter optional(std::optional<int64> number, Oid type = INT8OID) {
    return {type, Int64GetDatum(number.value_or(0)), !number};
}

int64 insert_run(const table::History &history, const Run &run, const Memory &memory,
                 const pg::Strings &alerts) {
    static SPIPlanPtr plan = nullptr;
    const Counts &counts = run.counts;
    const Trend &trend = memory.trend;
    const UndoRecord *undo =
        (counts.wrote() || run.undoes) && run.undo && run.undo->can_be_undone ? run.undo : nullptr;
    pg::Result logged =
        run_as_owner(plan, R"(
        WITH next AS (
            -- Logical replication brings the log, but not its sequence.
            SELECT CASE WHEN id <= (SELECT last_run_id FROM {schema}.scd2_tables WHERE table_id = $1::uuid)
                        THEN setval(s.tableoid, (SELECT max(last_run_id) + 1 FROM {schema}.scd2_tables))
                        ELSE id END
            FROM {schema}.scd2_run_log_run_id_seq AS s, nextval(s.tableoid) AS id),
        run AS (
            INSERT INTO {schema}.scd2_run_log
                (table_id, target_name, action, role, started_at, run_at, finished_at, created, inserted, updated,
                 deleted, overwritten, unchanged, stale, finder, schema_changes, alerts, arguments,
                 in_effect, clock_time, compared_columns, late, boundaries, undoes, run_id)
            VALUES ($1::uuid, $3, $4, $5, $6, $7, $8, $9, $10, $11,
                    $12, $13, $14, $15, $16, $17, $18, $19,
                    $20, $21, $22, $45, $46, $47, (TABLE next))
            RETURNING run_id)
        INSERT INTO {schema}.scd2_tables AS t
            (table_id, target, target_name, last_run_id, logged_at, written_at, source_columns, definition, bookmark,
             snapshot_id, snapshot_at, usual_interval, intervals, changes, updates, deletes, alerts, alerted_at,
             observed_at, source_origins, key_types, observed_since, pruned_until, events_kind, inherited_until,
             forgotten_until, had_rows)
        SELECT $1::uuid, $2, $3, run_id, $8, $23, $24, $25, $26,
               CASE $4 WHEN 'snapshot' THEN run_id ELSE $27 END, $28, $29, $30, $31, $32, $33, $34, $35,
               $36, $37, $38, $39, $40, $41, $42, $43, $44
        FROM run
        ON CONFLICT (table_id) DO UPDATE SET
            target = $2, target_name = $3, last_run_id = excluded.last_run_id, logged_at = $8, written_at = $23,
            source_columns = $24, definition = $25, bookmark = $26, snapshot_id = excluded.snapshot_id,
            snapshot_at = $28, usual_interval = $29, intervals = $30, changes = $31, updates = $32, deletes = $33,
            alerts = $34, alerted_at = $35, observed_at = $36, source_origins = $37, key_types = $38,
            observed_since = $39, pruned_until = $40, events_kind = $41, inherited_until = $42, forgotten_until = $43,
            had_rows = $44
        RETURNING last_run_id)",
                     {history.layout.id,
                      history.relid,
                      history.sql,
                      run.action,
                      GetUserNameFromId(GetUserId(), false),
                      pg::Parameter::time(run.started_at),
                      pg::Parameter::time(run.run_at),
                      optional(memory.logged_at, TIMESTAMPTZOID),
                      run.created,
                      counts.inserted,
                      counts.updated,
                      counts.deleted,
                      counts.overwritten,
                      counts.unchanged,
                      counts.stale,
                      run.finder,
                      run.schema_changes,
                      alerts,
                      {JSONBOID, PointerGetDatum(run.arguments), !run.arguments},
                      undo != nullptr,
                      optional(undo ? undo->clock_time : std::nullopt),
                      undo ? pg::Parameter(undo->compared_columns) : pg::Parameter(TEXTARRAYOID, 0, true),
                      optional(memory.written_at, TIMESTAMPTZOID),
                      memory.source_columns,
                      optional(memory.definition),
                      {BYTEAOID, PointerGetDatum(memory.bookmark), !memory.bookmark},
                      optional(trend.run_id),
                      optional(trend.finished_at, TIMESTAMPTZOID),
                      optional(trend.usual_interval()),
                      series(trend.intervals),
                      series(trend.changes),
                      series(trend.updates),
                      series(trend.deletes),
                      trend.alerts,
                      series(trend.alerted_at, TIMESTAMPTZOID),
                      optional(memory.observed_at, TIMESTAMPTZOID),
                      series(memory.source_origins),
                      optional(memory.key_types),
                      optional(memory.observed_since, TIMESTAMPTZOID),
                      optional(memory.pruned_until),
                      optional(memory.events.kind),
                      optional(memory.events.inherited_until),
                      optional(memory.events.forgotten_until),
                      memory.events.had_rows,
                      counts.late,
                      optional(undo ? std::optional(undo->boundaries) : std::nullopt),
                      optional(run.undoes)});
    return logged.number(0, 0).value_or(0);
}

} // namespace

Memory recall(table::History &history, bool writing) {
    Memory memory;
    pg::Result row = read_memory(history);
    if (row.count == 0)
        return memory;
    const Oid remembered = DatumGetObjectId(row.value(0, 0).value_or(0));
    if (remembered != history.relid && !replaces(history, remembered, row.text(0, 1))) {
        if (writing) {
            history.layout.id = nullptr;
            table::adopt(history, history.key());
        }
        return memory;
    }
    if (writing && IsolationUsesXactSnapshot())
        check_no_run_missed(history);
    // A cluster replaces a table to distribute it anew. Otherwise it came from a dump, which may lack some
    // runs.
    if (remembered != history.relid && !table::cluster().replaces_tables())
        return memory;
    memory.observed_at = row.number(0, 15);
    memory.source_origins = series_in(row, 16);
    memory.key_types = row.number(0, 17);
    memory.observed_since = row.number(0, 18);
    memory.pruned_until = row.number(0, 19);
    memory.events = {row.number(0, 20), row.number(0, 21), row.number(0, 22),
                     DatumGetBool(row.value(0, 23).value_or(0))};
    memory.written_at = row.number(0, 2);
    memory.source_columns = pg::strings_of(row.value(0, 3).value_or(0));
    memory.definition = row.number(0, 4);
    if (std::optional<Datum> bookmark = row.value(0, 5))
        memory.bookmark = DatumGetByteaP(*bookmark);
    memory.logged_at = row.number(0, 6);
    memory.trend = {row.number(0, 7),
                    row.number(0, 8),
                    series_in(row, 9),
                    series_in(row, 10),
                    series_in(row, 11),
                    series_in(row, 12),
                    pg::strings_of(row.value(0, 13).value_or(0)),
                    series_in(row, 14)};
    return memory;
}

int64 record(const table::History &history, const Run &run, const Memory &memory) {
    TimestampTz now = GetCurrentTimestamp();
    Memory next = memory;
    next.logged_at = now;
    pg::Strings alerts;
    alerts.append(run.alerts);
    if (pg::same(run.action, "snapshot")) {
        for (const char *alert : memory.trend.unusual(run))
            if (!pg::contains(alerts, alert))
                alerts.push(alert);
        next.trend = memory.trend.after(run, alerts, now);
    }
    int64 run_id = insert_run(history, run, next, alerts);
    if (run.undo)
        run.undo->save(history, run_id);
    if (!memory.logged_at || *memory.logged_at / USECS_PER_HOUR != now / USECS_PER_HOUR)
        expire_runs(history.layout.id);
    return run_id;
}

pg::Strings forget_arguments(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    // Calls before a takeover were logged under ids of their own. was_captured() needs the publication.
    return run_as_owner(plan, R"(
        WITH runs AS (
            UPDATE {schema}.scd2_run_log
            SET arguments = CASE WHEN arguments ? 'publication'
                                 THEN jsonb_build_object('publication', arguments -> 'publication') END
            WHERE table_id IN (SELECT table_id FROM {schema}.scd2_tables WHERE target::oid = $1) RETURNING target_name)
        SELECT DISTINCT target_name FROM runs)",
                        {history.relid})
        .texts(0);
}

// The transaction keeps its turn, so if the first run since then is its own, all are.
bool another_has_run_since(TimestampTz time, const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    pg::Result first = run_as_owner(plan, R"(
        SELECT xmin FROM {schema}.scd2_run_log
        WHERE table_id = $1::uuid AND action = 'snapshot' AND finished_at >= $2 ORDER BY run_id LIMIT 1)",
                                    {history.layout.id, pg::Parameter::time(time)});
    return first.count > 0 &&
           !TransactionIdIsCurrentTransactionId(DatumGetTransactionId(first.value(0, 0).value_or(0)));
}

} // namespace scd2::runlog
