#include "runlog/job_dump.h"

#include "pg/compat.h"
#include "pg/named_arguments.h"
#include "runlog/access.h"
#include "table/extension.h"

extern "C" {
#include "utils/acl.h"
}

namespace scd2::runlog {
namespace {

// An entry's kind is the name of its table.
struct Kind {
    const char *table;
    SPIPlanPtr insert = nullptr;
};

std::array<Kind, 5> kinds{
    {{"job_definitions"}, {"job_tables"}, {"job_omissions"}, {"job_schedules"}, {"job_failures"}}};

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
            INSERT INTO {schema}.%s SELECT * FROM jsonb_populate_record(NULL::{schema}.%s, $1) ON CONFLICT DO NOTHING)
        SELECT setval(tableoid, greatest(last_value, ($1 ->> 'run_id')::bigint))
        FROM {schema}.scd2_run_log_run_id_seq WHERE $2)",
                          kind.table, kind.table),
                 {{JSONBOID, entry}, is_failure});
}

} // namespace

void dump_jobs(pg::ResultRows &result) {
    if (pg::same(table::Extension::installed().version, "0.1.0"))
        return;
    for (const Kind &kind : kinds)
        stream_as_owner(psprintf(R"(
            SELECT to_jsonb(t) FROM {schema}.%s t JOIN pg_roles r ON r.oid = t.owner::oid
            WHERE pg_has_role($1, r.oid, 'USAGE') OR has_table_privilege($1, t.tableoid, 'SELECT'))",
                                 kind.table),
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
