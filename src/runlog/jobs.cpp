#include "runlog/jobs.h"

#include "runlog/access.h"
#include "runlog/undo_record.h"

extern "C" {
#include "access/xact.h"
#include "utils/acl.h"
}

namespace scd2::runlog {
namespace {

Oid oid_in(const pg::Result &rows, int64 row, int column) {
    return DatumGetObjectId(rows.value(row, column).value_or(0));
}

pg::Parameter optional(std::optional<int64> number, Oid type = INT8OID) {
    return {type, Int64GetDatum(number.value_or(0)), !number};
}

// From four arrays, one for each field.
pg::Vec<ExcludedColumn> excluded_in(const pg::Result &rows, int64 row, int first) {
    auto list = [&](int field) { return pg::strings_of(rows.value(row, first + field).value_or(0)); };
    const std::array lists{list(0), list(1), list(2), list(3)};
    pg::Vec<ExcludedColumn> excluded;
    for (int i = 0;
         std::ranges::all_of(lists, [&](const pg::Strings &each) { return i < each.size() && each[i]; }); i++)
        excluded.push({lists[0][i], lists[1][i], lists[2][i], lists[3][i]});
    return excluded;
}

const Definition *definition_with(const Jobs &jobs, const char *id) {
    Definition **found = std::ranges::find_if(jobs.definitions,
                                              [&](const Definition *each) { return pg::same(each->id, id); });
    return found == jobs.definitions.end() ? nullptr : *found;
}

void read_definitions(Jobs &jobs) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result rows = run_as_owner(plan, R"(
        SELECT id, job, source, target, options, publication, search_path, time_zone
        FROM {schema}.job_definitions WHERE owner::oid = $1 ORDER BY target COLLATE "C")",
                                         {GetUserId()});
    for (int64 row = 0; row < rows.count; row++)
        jobs.definitions.push(
            pg::make<Definition>(Definition{rows.text(row, 0),
                                            rows.text(row, 1),
                                            rows.text(row, 2),
                                            rows.text(row, 3),
                                            {DatumGetJsonbP(rows.value(row, 4).value_or(0))},
                                            rows.text(row, 5),
                                            rows.text(row, 6),
                                            rows.text(row, 7)}));
}

void read_tables(Jobs &jobs) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result rows = run_as_owner(plan, R"(
        SELECT id, definition, target, history::oid, source_name, source::oid, excluded_as, excluded_names,
               excluded_origins::text[], excluded_places, call_hash, lacks_key, missing_since, failed_run
        FROM {schema}.job_tables WHERE owner::oid = $1)",
                                         {GetUserId()});
    for (int64 row = 0; row < rows.count; row++) {
        TrackedTable table{.id = rows.text(row, 0),
                           .definition = definition_with(jobs, rows.text(row, 1)),
                           .target = rows.text(row, 2),
                           .history = oid_in(rows, row, 3),
                           .source_name = rows.text(row, 4),
                           .source = oid_in(rows, row, 5),
                           .excluded = excluded_in(rows, row, 6),
                           .call_hash = rows.number(row, 10),
                           .lacks_key = DatumGetBool(rows.value(row, 11).value_or(0)),
                           .missing_since = rows.number(row, 12),
                           .failed_run = rows.number(row, 13)};
        if (table.definition)
            jobs.tables.push(pg::make<TrackedTable>(table));
        else
            jobs.orphans.push(table.id);
    }
}

void read_omissions(Jobs &jobs) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result rows = run_as_owner(plan, R"(
        SELECT id, definition, source_name, source::oid, excluded_as FROM {schema}.job_omissions
        WHERE owner::oid = $1)",
                                         {GetUserId()});
    for (int64 row = 0; row < rows.count; row++)
        if (const Definition *pattern = definition_with(jobs, rows.text(row, 1)))
            jobs.omissions.push(pg::make<Omission>(Omission{rows.text(row, 0), pattern, rows.text(row, 2),
                                                            oid_in(rows, row, 3), rows.text(row, 4)}));
}

bool has_a_say(Oid role, Oid relid, bool is_new) {
    if (role == GetUserId())
        return true;
    if (!OidIsValid(relid) || !GetUserNameFromId(role, true))
        return false;
    auto may_create = [&](PGFunction test, Oid place) {
        return DatumGetBool(DirectFunctionCall3(test, ObjectIdGetDatum(role), ObjectIdGetDatum(place),
                                                CStringGetTextDatum("CREATE")));
    };
    return pg_class_aclcheck(relid, role, ACL_INSERT) == ACLCHECK_OK ||
           (is_new && (may_create(has_database_privilege_id_id, MyDatabaseId) ||
                       may_create(has_schema_privilege_id_id, get_rel_namespace(relid))));
}

void expire_failures() {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        DELETE FROM {schema}.job_failures WHERE (table_id, run_id) IN (
            SELECT table_id, run_id FROM {schema}.job_failures f
            WHERE finished_at < $1
              AND NOT EXISTS (SELECT FROM {schema}.job_tables WHERE id = f.table_id AND failed_run = f.run_id)
            FOR UPDATE SKIP LOCKED))",
                 {pg::Parameter::time(GetCurrentTimestamp() - undo_days * USECS_PER_DAY)});
}

} // namespace

Jobs read_jobs() {
    Jobs jobs;
    read_definitions(jobs);
    read_tables(jobs);
    read_omissions(jobs);
    return jobs;
}

pg::Strings read_job_names() {
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan,
                        "SELECT DISTINCT job FROM {schema}.job_definitions WHERE owner::oid = $1 ORDER BY 1",
                        {GetUserId()})
        .texts(0);
}

void store(const Definition &definition) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        INSERT INTO {schema}.job_definitions VALUES ($1::uuid, $2, $3, $4, $5, $6, $7, $8, $9, now())
        ON CONFLICT (id) DO UPDATE SET
            job = $3, source = $4, target = $5, options = $6, publication = $7, search_path = $8, time_zone = $9)",
                 {definition.id,
                  GetUserId(),
                  definition.job,
                  definition.source,
                  definition.target,
                  {JSONBOID, JsonbPGetDatum(definition.options.json)},
                  definition.publication,
                  definition.search_path,
                  definition.time_zone});
}

void store(const TrackedTable &table) {
    static SPIPlanPtr plan = nullptr;
    auto list = [&](const char *ExcludedColumn::*field) {
        return table.excluded.map([&](const ExcludedColumn &column) { return column.*field; });
    };
    run_as_owner(plan, R"(
        INSERT INTO {schema}.job_tables
        VALUES ($1::uuid, $2, $3::uuid, $4, $5, $6, $7, $8, $9, $10::bigint[], $15, $11, $12, $13, $14,
                clock_timestamp())
        ON CONFLICT (id) DO UPDATE SET
            definition = $3::uuid, target = $4, history = $5, source_name = $6, source = $7, excluded_as = $8,
            excluded_names = $9, excluded_origins = $10::bigint[], excluded_places = $15, call_hash = $11,
            lacks_key = $12, missing_since = $13, failed_run = $14)",
                 {table.id, GetUserId(), table.definition->id, table.target, table.history, table.source_name,
                  table.source, list(&ExcludedColumn::excluded_as), list(&ExcludedColumn::name),
                  list(&ExcludedColumn::origin), optional(table.call_hash), table.lacks_key,
                  optional(table.missing_since, TIMESTAMPTZOID), optional(table.failed_run),
                  list(&ExcludedColumn::place)});
}

void store(const Omission &omission) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        INSERT INTO {schema}.job_omissions VALUES ($1::uuid, $2, $3::uuid, $4, $5, $6)
        ON CONFLICT (id) DO UPDATE SET source_name = $4, source = $5, excluded_as = $6)",
                 {omission.id, GetUserId(), omission.pattern->id, omission.source_name, omission.source,
                  omission.excluded_as});
}

void forget(const char *id) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH definitions AS (DELETE FROM {schema}.job_definitions WHERE owner::oid = $2 AND id = $1::uuid),
             tables AS (DELETE FROM {schema}.job_tables WHERE owner::oid = $2 AND $1::uuid IN (id, definition))
        DELETE FROM {schema}.job_omissions WHERE owner::oid = $2 AND $1::uuid IN (id, definition))",
                 {id, GetUserId()});
}

int64 record_failure(const TrackedTable &table, TimestampTz started_at, const char *message) {
    // Above READ COMMITTED, meeting another job there would fail this one.
    if (!IsolationUsesXactSnapshot())
        expire_failures();
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan, R"(
        INSERT INTO {schema}.job_failures
        VALUES ($1::uuid, nextval('{schema}.scd2_run_log_run_id_seq'), $2, $3, $4, $5, clock_timestamp(), $6)
        ON CONFLICT (table_id, run_id) DO UPDATE SET (started_at, finished_at, message) = ($5, clock_timestamp(), $6)
        RETURNING run_id)",
                        {table.id, GetUserId(), table.definition->job, table.target,
                         pg::Parameter::time(started_at), message})
        .number(0, 0)
        .value_or(0);
}

void forget_failure_messages(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        UPDATE {schema}.job_failures SET message = NULL
        WHERE message IS NOT NULL
          AND (target = $1 OR table_id IN (SELECT id FROM {schema}.job_tables WHERE history::oid = $2)))",
                 {history.sql, history.relid});
}

bool is_run_by_cron(const char *job) {
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan,
                        "SELECT FROM {schema}.job_schedules WHERE owner::oid = $1 AND job = $2 AND cron",
                        {GetUserId(), job})
               .count > 0;
}

void store_schedule(const char *job, const Interval *every, bool cron) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH forgotten AS (DELETE FROM {schema}.job_schedules WHERE owner::oid = $1 AND job = $2 AND $3 IS NULL)
        INSERT INTO {schema}.job_schedules AS s SELECT gen_random_uuid(), $1, $2, $3, $4, clock_timestamp()
        WHERE $3 IS NOT NULL
        ON CONFLICT (owner, job) WHERE owner::oid <> 0::oid DO UPDATE SET
            every = $3, cron = $4, scheduled_at = CASE s.every WHEN $3 THEN s.scheduled_at ELSE clock_timestamp() END)",
                 {GetUserId(), job, {INTERVALOID, PointerGetDatum(every), !every}, cron});
}

std::optional<Tracker> tracker_of(const table::History &history, bool is_new) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result rows = run_as_owner(plan, R"(
        SELECT owner::oid, call_hash, tracked_at, excluded_as, excluded_names, excluded_origins::text[], excluded_places
        FROM {schema}.job_tables WHERE target = $1 AND owner::oid <> 0::oid AND NOT lacks_key)",
                                         {history.sql});
    std::optional<int64> first;
    for (int64 row = 0; row < rows.count; row++)
        if (has_a_say(oid_in(rows, row, 0), history.relid, is_new) &&
            (!first || rows.number(row, 2) < rows.number(*first, 2)))
            first = row;
    if (!first)
        return std::nullopt;
    return Tracker{oid_in(rows, *first, 0), rows.number(*first, 1), excluded_in(rows, *first, 3)};
}

} // namespace scd2::runlog
