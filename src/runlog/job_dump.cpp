#include "runlog/job_dump.h"

#include "pg/compat.h"
#include "pg/named_arguments.h"
#include "runlog/access.h"
#include "runlog/origin.h"
#include "table/extension.h"

extern "C" {
#include "utils/acl.h"
}

namespace scd2::runlog {
namespace {

// An entry's kind is the name of its table.
struct Kind {
    const char *table;
    const char *dumped = "to_jsonb(t)"; // SQL for the entry of row t
    const char *restored = "$1";        // and for the fields of entry $1
    SPIPlanPtr insert = nullptr;
};

// A restore gives columns new origins, so these travel as the names that the columns have at that moment.
constexpr const char *dumped_table = R"(to_jsonb(t) || jsonb_build_object('excluded_columns', ARRAY(
    SELECT (SELECT jsonb_build_array(attrelid::regclass, attname) FROM pg_attribute
            WHERE attrelid = {table} AND {origin} = origin AND NOT attisdropped)
    FROM unnest(excluded_origins) WITH ORDINALITY AS o (origin, n) ORDER BY n)))";
constexpr const char *restored_table = R"($1 || jsonb_build_object('excluded_origins', ARRAY(
    SELECT coalesce((SELECT {origin}::text FROM pg_attribute
                     WHERE attrelid = to_regclass(name ->> 0) AND attname = (name ->> 1)::name), origin)
    FROM ROWS FROM (jsonb_array_elements_text($1 -> 'excluded_origins'),
                    jsonb_array_elements($1 -> 'excluded_columns'))
         WITH ORDINALITY AS o (origin, name, n) ORDER BY n)))";

std::array<Kind, 5> kinds{{{"job_definitions"},
                           {"job_tables", dumped_table, restored_table},
                           {"job_omissions"},
                           {"job_schedules"},
                           {"job_failures"}}};

// {origin} is column_origin() of a row of pg_attribute, and {table} is table_of_origin(origin).
const char *with_origins(const char *sql) {
    const char *cluster = psprintf("(" INT64_FORMAT ")::bigint", column_origin(InvalidOid, 0));
    return pg::fill(sql, {{"origin", psprintf("(%s # (attrelid::bigint << 16 | attnum))", cluster)},
                          {"table", psprintf("((%s # origin) >> 16 & 4294967295)::oid", cluster)}});
}

bool owns_extension() {
    return has_privs_of_role(GetUserId(), table::Extension::installed().owner);
}

void restore(Kind &kind, Datum entry) {
    const pg::NamedArguments fields{DatumGetJsonbP(entry)};
    const char *name = fields.text("owner");
    const Oid owner = name ? get_role_oid(name, true) : InvalidOid;
    // A job's text runs as its owner, so only who can become that role may supply it.
    if (!OidIsValid(owner) || !(owns_extension() || pg::may_set_role(owner))) {
        if (&kind == &kinds.front() && name && fields.text("target"))
            ereport(WARNING,
                    errmsg("the definition of %s in a job of role %s is not restored", fields.text("target"),
                           quote_identifier(name)),
                    errdetail("The role does not exist, or you cannot act as it."),
                    errhint("Track it again, with its exclusions."));
        return;
    }
    // Failures are a part of the run log, which no one else may forge.
    const bool is_failure = &kind == &kinds.back();
    if (is_failure && !owns_extension())
        return;
    run_as_owner(kind.insert,
                 psprintf(R"(
        WITH restored AS (
            INSERT INTO {schema}.%s SELECT * FROM jsonb_populate_record(NULL::{schema}.%s, %s) ON CONFLICT DO NOTHING)
        SELECT setval(tableoid, greatest(last_value, ($1 ->> 'run_id')::bigint))
        FROM {schema}.scd2_run_log_run_id_seq WHERE $2)",
                          kind.table, kind.table, with_origins(kind.restored)),
                 {{JSONBOID, entry}, is_failure});
}

} // namespace

void dump_jobs(pg::ResultRows &result) {
    if (pg::same(table::Extension::installed().version, "0.1.0"))
        return;
    for (const Kind &kind : kinds)
        stream_as_owner(psprintf(R"(
            SELECT %s FROM {schema}.%s t JOIN pg_roles r ON r.oid = t.owner::oid
            WHERE pg_has_role($1, r.oid, 'USAGE') OR has_table_privilege($1, t.tableoid, 'SELECT'))",
                                 with_origins(kind.dumped), kind.table),
                        {GetUserId()}, [&](TupleTableSlot *row) {
                            slot_getallattrs(row);
                            result.add({pg::text_value(kind.table), pg::get(row, 0)});
                        });
}

bool restore_if_of_job(const char *kind, Datum entry) {
    auto *found = std::ranges::find_if(kinds, [&](const Kind &each) { return pg::same(each.table, kind); });
    if (found == kinds.end())
        return false;
    if (JB_ROOT_IS_OBJECT(DatumGetJsonbP(entry)))
        pg::with_spi([&] { restore(*found, entry); });
    return true;
}

} // namespace scd2::runlog

SQL_FUNCTION(scd2_role_reference_in) {
    PG_RETURN_OID(get_role_oid(PG_GETARG_CSTRING(0), true));
}

SQL_FUNCTION(scd2_role_reference_out) {
    const char *name = GetUserNameFromId(PG_GETARG_OID(0), true);
    PG_RETURN_CSTRING(pstrdup(name ? name : ""));
}
