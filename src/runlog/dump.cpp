// The run log's way into a dump and back. The install script explains the gate.
#include "pg/result_rows.h"
#include "runlog/access.h"
#include "runlog/job_dump.h"
#include "table/extension.h"
#include "table/lock.h"

extern "C" {
#include "commands/trigger.h"
#include "utils/acl.h"
#include "utils/array.h"
}

namespace scd2::runlog {
namespace {

bool owns_extension() {
    return has_privs_of_role(GetUserId(), table::Extension::installed().owner);
}

pg::Parameter readable_targets() {
    static SPIPlanPtr plan = nullptr;
    pg::Result all = run_as_owner(plan, "SELECT target::oid FROM {schema}.scd2_tables", {});
    pg::Vec<Datum> readable;
    for (int64 row = 0; row < all.count; row++)
        if (Datum target = all.value(row, 0).value_or(0);
            table::may_read_all(DatumGetObjectId(target)) == true)
            readable.push(target);
    return {OIDARRAYOID, PointerGetDatum(construct_array(readable.begin(), readable.size(), OIDOID,
                                                         sizeof(Oid), true, TYPALIGN_INT))};
}

// No more than scd2_runs shows the caller. A bookmark means nothing in another cluster.
void dump(pg::ResultRows &result) {
    const char *kept = pg::same(table::Extension::installed().version, "0.1.0") ? "" : R"(
        UNION ALL
        SELECT 'kept', to_jsonb(k) - 'relid' - 'attnums' || CASE WHEN relid = target::oid THEN jsonb_build_object(
            'names', ARRAY(SELECT attname FROM unnest(attnums) WITH ORDINALITY AS c (attnum, n)
                           JOIN pg_attribute USING (attnum) WHERE attrelid = relid ORDER BY n)) ELSE jsonb_build_object() END
        FROM {schema}.scd2_kept k JOIN shown USING (table_id)
        -- A reader of the whole table may never have had the right to a column that was dropped since.
        WHERE owned OR NOT EXISTS (SELECT FROM pg_attribute
                                   WHERE attrelid = relid AND attnum = ANY (attnums) AND attisdropped)
                       AND -1 <> ALL (coalesce(attnums, ARRAY[]::smallint[])))";
    stream_as_owner(psprintf(R"(
        WITH shown AS (
            SELECT t, t.table_id, c.oid::regclass AS target, $3 OR pg_has_role($2, c.relowner, 'USAGE') AS owned
            FROM {schema}.scd2_tables t LEFT JOIN pg_class c ON c.oid = t.target::oid
            WHERE c.oid = ANY ($1) OR (c.oid IS NULL AND $3))
        SELECT 'table', to_jsonb(t) - 'bookmark' - CASE WHEN owned THEN '' ELSE 'definition' END
                        || jsonb_build_object('target', target)
        FROM shown
        UNION ALL
        SELECT 'run', to_jsonb(r) - CASE WHEN owned OR r.role = pg_get_userbyid($2) THEN '' ELSE 'arguments' END
        FROM {schema}.scd2_run_log r JOIN shown USING (table_id)
        UNION ALL
        SELECT 'marks', to_jsonb(m) FROM {schema}.scd2_undo_marks m JOIN shown USING (table_id) %s)",
                             kept),
                    {readable_targets(), GetUserId(), owns_extension()}, [&](TupleTableSlot *row) {
                        slot_getallattrs(row);
                        result.add({pg::get(row, 0), pg::get(row, 1)});
                    });
}

void restore(const char *kind, Datum entry) {
    // The dump may have left the history table out.
    static SPIPlanPtr table_plan = nullptr;
    if (pg::same(kind, "table"))
        run_as_owner(table_plan, R"(
            WITH restored AS (
                INSERT INTO {schema}.scd2_tables
                SELECT * FROM jsonb_populate_record(NULL::{schema}.scd2_tables,
                                                    $1 || jsonb_build_object('target', to_regclass($1 ->> 'target')))
                ON CONFLICT DO NOTHING RETURNING last_run_id)
            SELECT setval(tableoid, greatest(last_value, last_run_id)) FROM restored, {schema}.scd2_run_log_run_id_seq)",
                     {{JSONBOID, entry}});

    // Its columns get other numbers in the restored table. One that was dropped stands in as ctid.
    static SPIPlanPtr kept_plan = nullptr;
    if (pg::same(kind, "kept"))
        run_as_owner(kept_plan, R"(
            INSERT INTO {schema}.scd2_kept
            SELECT table_id, kind, run_id, part, k.logged_at, latest, target::oid,
                   ARRAY(SELECT coalesce(attnum, -1) FROM unnest(names) WITH ORDINALITY AS c (name, n)
                         LEFT JOIN pg_attribute ON attrelid = target::oid AND attname = name::name ORDER BY n),
                   names, data
            FROM jsonb_populate_record(NULL::{schema}.scd2_kept, $1) k LEFT JOIN {schema}.scd2_tables USING (table_id)
            ON CONFLICT DO NOTHING)",
                     {{JSONBOID, entry}});

    static SPIPlanPtr plan = nullptr;
    for (auto [name, table] : {std::pair("run", "scd2_run_log"), {"marks", "scd2_undo_marks"}})
        if (pg::same(kind, name))
            run_as_owner(plan,
                         psprintf(R"(
                INSERT INTO {schema}.%s SELECT * FROM jsonb_populate_record(NULL::{schema}.%s, $1) ON CONFLICT DO NOTHING)",
                                  table, table),
                         {{JSONBOID, entry}});
}

} // namespace
} // namespace scd2::runlog

SQL_FUNCTION(scd2_dump_entries) {
    scd2::pg::ResultRows result(fcinfo);
    scd2::pg::with_spi([&] {
        scd2::runlog::dump(result);
        scd2::runlog::dump_jobs(result);
    });
    return 0;
}

SQL_FUNCTION(scd2_restore_entry) {
    using namespace scd2;
    auto *trigger = reinterpret_cast<TriggerData *>(fcinfo->context);
    if (!CALLED_AS_TRIGGER(fcinfo) ||
        !pg::same(pg::relation_sql(RelationGetRelid(trigger->tg_relation)), "scd2_dump.gate"))
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("this function must be fired by scd2_dump.gate"));

    TupleTableSlot *row = trigger->tg_trigslot;
    slot_getallattrs(row);
    if (!row->tts_isnull[0] && !row->tts_isnull[1] &&
        runlog::restore_if_of_job(pg::string_of(row->tts_values[0]), row->tts_values[1]))
        return PointerGetDatum(nullptr);
    if (!runlog::owns_extension()) {
        // Anyone else could forge the log. Their restore goes on without it.
        if (!std::exchange(fcinfo->flinfo->fn_extra, fcinfo->flinfo))
            ereport(
                WARNING, errmsg("the run log of scd2 is not restored"),
                errdetail("Only the extension's owner can restore it. The history tables do not need it."));
    } else if (!row->tts_isnull[0] && !row->tts_isnull[1])
        pg::with_spi([&] { runlog::restore(pg::string_of(row->tts_values[0]), row->tts_values[1]); });
    return PointerGetDatum(nullptr);
}
