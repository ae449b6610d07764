#include "table/run_log.h"

#include "pg/errors.h"
#include "table/adopt.h"
#include "table/extension.h"

extern "C" {
#include "storage/lmgr.h"
#include "utils/plancache.h"
#include "utils/syscache.h"
}

namespace scd2::table {
namespace {

pg::Result read_memory(const History &history, bool writing) {
    constexpr const char *statement = R"(
        SELECT target::oid, target_name, written_at, source_columns, definition, bookmark
        FROM {schema}.scd2_tables WHERE table_id = $1::uuid)";
    static SPIPlanPtr reading_plan = nullptr;
    static SPIPlanPtr locking_plan = nullptr;
    pg::Result result{};
    // Every run updates this row, so locking it fails if the transaction's snapshot has missed one.
    pg::rewording(
        [&] {
            result = writing ? run_as_owner(locking_plan, psprintf("%s FOR UPDATE", statement),
                                            {history.layout.id})
                             : run_as_owner(reading_plan, statement, {history.layout.id});
        },
        [&](ErrorData &error) {
            if (error.sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE) {
                pg::restate(error, error.sqlerrcode,
                            psprintf("another run on %s committed after this transaction began", history.sql),
                            "Retry the transaction.");
                error.context = nullptr;
            }
        });
    return result;
}

// Whether this table is the remembered one restored from a dump, and not a copy that stands beside it.
bool replaces(const History &history, Oid remembered, const char *remembered_name) {
    if (!pg::same(remembered_name, history.sql))
        return false;
    LockRelationOid(remembered, AccessShareLock);
    std::optional<Layout> other = is_history_table(remembered) ? read_layout(remembered) : std::nullopt;
    UnlockRelationOid(remembered, AccessShareLock);
    return !other || !pg::same(other->id, history.layout.id);
}

} // namespace

pg::Result run_as_owner(SPIPlanPtr &plan, const char *statement, pg::Parameters parameters) {
    FormData_pg_extension extension = find_extension();
    const char *sql =
        pg::fill(statement, {{"schema", quote_identifier(get_namespace_name(extension.extnamespace))}});
    // The schema may have been renamed, or the extension created again in another.
    if (plan &&
        !pg::same(static_cast<CachedPlanSource *>(linitial(SPI_plan_get_plan_sources(plan)))->query_string,
                  sql))
        SPI_freeplan(std::exchange(plan, nullptr));
    pg::Result result{};
    pg::as_role(extension.extowner, [&] { result = pg::run_kept(plan, sql, parameters); });
    return result;
}

Memory recall(History &history, bool writing) {
    Memory memory;
    pg::Result row = read_memory(history, writing);
    if (row.count == 0)
        return memory;

    if (Oid remembered = DatumGetObjectId(row.value(0, 0).value_or(0)); remembered != history.relid) {
        if (writing && !replaces(history, remembered, row.text(0, 1))) {
            history.layout.id = nullptr;
            adopt(history, history.key());
        }
        return memory;
    }
    if (std::optional<Datum> written_at = row.value(0, 2))
        memory.written_at = DatumGetTimestampTz(*written_at);
    if (std::optional<Datum> columns = row.value(0, 3))
        memory.source_columns = pg::strings_of(*columns);
    if (std::optional<Datum> definition = row.value(0, 4))
        memory.definition = DatumGetInt64(*definition);
    if (std::optional<Datum> bookmark = row.value(0, 5))
        memory.bookmark = DatumGetByteaP(*bookmark);
    return memory;
}

int64 record(const History &history, const Run &run, const Memory &memory) {
    static SPIPlanPtr plan = nullptr;
    const Counts &counts = run.counts;
    pg::Result logged = run_as_owner(
        plan, R"(
        WITH run AS (
            INSERT INTO {schema}.scd2_run_log
                (table_id, target_name, action, role, started_at, run_at, finished_at, created, inserted, updated,
                 deleted, overwritten, unchanged, stale, finder, schema_changes, alerts, arguments)
            VALUES ($1::uuid, $3, $4, $5, $6, $7, clock_timestamp(), $8, $9, $10,
                    $11, $12, $13, $14, $15, $16, $17, $18)
            RETURNING run_id)
        INSERT INTO {schema}.scd2_tables AS t
            (table_id, target, target_name, last_run_id, written_at, source_columns, definition, bookmark)
        SELECT $1::uuid, $2, $3, run_id, $19, $20, $21, $22 FROM run
        ON CONFLICT (table_id) DO UPDATE SET
            target = $2, target_name = $3, last_run_id = excluded.last_run_id, written_at = $19,
            source_columns = $20, definition = $21, bookmark = $22
        RETURNING last_run_id)",
        {history.layout.id,
         history.relid,
         history.sql,
         run.action,
         GetUserNameFromId(GetUserId(), false),
         pg::Parameter::time(run.started_at),
         pg::Parameter::time(run.run_at),
         run.created,
         counts.inserted,
         counts.updated,
         counts.deleted,
         counts.overwritten,
         counts.unchanged,
         counts.stale,
         run.finder,
         run.schema_changes,
         run.alerts,
         {JSONBOID, PointerGetDatum(run.arguments), !run.arguments},
         {TIMESTAMPTZOID, TimestampTzGetDatum(memory.written_at.value_or(0)), !memory.written_at},
         memory.source_columns,
         {INT8OID, Int64GetDatum(memory.definition.value_or(0)), !memory.definition},
         {BYTEAOID, PointerGetDatum(memory.bookmark), !memory.bookmark}});
    return DatumGetInt64(logged.value(0, 0).value_or(0));
}

Jsonb *arguments_of(FunctionCallInfo call) {
    Oid *types;
    char **names;
    char *modes;
    HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->flinfo->fn_oid));
    get_func_arg_info(function, &types, &names, &modes);
    ReleaseSysCache(function);

    auto string = [](char *text) {
        JsonbValue value{};
        value.type = jbvString;
        value.val.string = {static_cast<int>(strlen(text)), text};
        return value;
    };
    JsonbParseState *state = nullptr;
    pushJsonbValue(&state, WJB_BEGIN_OBJECT, nullptr);
    for (int i = 0; i < call->nargs; i++) {
        if (call->args[i].isnull)
            continue;
        Oid output;
        bool varlena;
        getTypeOutputInfo(types[i], &output, &varlena);
        JsonbValue name = string(names[i]);
        JsonbValue value = string(OidOutputFunctionCall(output, call->args[i].value));
        pushJsonbValue(&state, WJB_KEY, &name);
        pushJsonbValue(&state, WJB_VALUE, &value);
    }
    return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, nullptr));
}

} // namespace scd2::table
