// scd2_track() and scd2_untrack().
#include "capture/capture.h"
#include "jobs/call.h"
#include "jobs/coverage.h"
#include "jobs/locks.h"
#include "jobs/schedule.h"
#include "pg/compat.h"
#include "pg/result_rows.h"
#include "snapshot/run.h"
#include "table/extension.h"

extern "C" {
#include "catalog/namespace.h"
#include "tcop/utility.h"
#include "utils/acl.h"
}

namespace scd2::jobs {
namespace {

using snapshot::refuse_option;

// A table's own definition changes what the patterns of other jobs cover, so all of them must stand still.
bool lock_all_jobs(Turn &turn) {
    return turn.take(lock_of_job("")) && std::ranges::all_of(runlog::read_job_names(), [&](const char *job) {
               return turn.take(lock_of_job(job));
           });
}

// A job ends with its last definition.
void save(const Coverage &coverage) {
    const pg::Strings before = runlog::read_job_names();
    coverage.save();
    for (const char *job : before) {
        if (!coverage.has_job(job))
            unschedule(job);
        if (!coverage.publication_of(job))
            capture::forget(job);
    }
}

void check_lasting(const char *schema, const char *text) {
    if (std::string_view(schema).starts_with("pg_temp"))
        refuse_option(psprintf("%s is temporary, and a job outlives the session", text),
                      "Use scd2_snapshot() for a temporary table.");
}

void check_pattern(const char *source, const char *target) {
    const char *from = schema_of_pattern(source);
    const char *to = schema_of_pattern(target);
    if (!from || !to || pg::same(from, to))
        refuse_option(
            psprintf("cannot track %s in %s", source, target),
            "A pattern goes with a pattern of another schema, as in scd2_track('shop.*', 'history.*').");
    check_lasting(from, source);
    check_lasting(to, target);
    LookupExplicitNamespace(from, false);
}

pg::NamedArguments options_in(const pg::NamedArguments &arguments) {
    pg::NamedArguments options = arguments;
    // A log's only deletions are those of deleted_when.
    const bool can_delete =
        snapshot::read_options(arguments.with("target", "t")).on_duplicate != rules::OnDuplicate::sequence ||
        arguments.text("deleted_when");
    if (!arguments.text("hard_deletes") && can_delete)
        options = options.with("hard_deletes", "invalidate");
    for (const char *name : {"source", "target", "job", "exclude", "publication"})
        options = options.with(name, nullptr);
    return options;
}

const Definition &define(Coverage &coverage, const pg::NamedArguments &arguments) {
    Definition definition{.job = job_in(arguments),
                          .source = arguments.required("source"),
                          .target = read_target(arguments.required("target")),
                          .publication = capture::read_publication(arguments.text("publication")),
                          .search_path = pstrdup(namespace_search_path),
                          .time_zone = pg_get_timezone_name(session_timezone)};
    quietly([&] { definition.options = options_in(arguments); });
    const char *exclude = arguments.text("exclude");
    if (is_pattern(definition) || schema_of_pattern(definition.source)) {
        check_pattern(definition.source, definition.target);
        definition.source = pattern_of(schema_of_pattern(definition.source));
        return coverage.define(definition, exclude ? pg::parse_list(exclude, {}, "exclude") : pg::Strings(),
                               InvalidOid);
    }
    if (exclude)
        refuse_option("exclude names tables to leave out of a pattern",
                      "To leave out columns, give exclude_cols.");
    check_lasting(parts_of(definition.target)->schemaname, definition.target);
    Oid source = InvalidOid;
    if (const RangeVar *name = pg::parse_relation_name(definition.source, "source")) {
        source = RangeVarGetRelid(name, NoLock, true);
        // That has the better message.
        if (!OidIsValid(source))
            source = snapshot::open_whole_source(definition.source).relid;
        definition.source = pg::relation_sql(source);
    }
    return coverage.define(definition, {}, source);
}

// A dry run does not ask.
void check_may_write(const TrackedTable &table) {
    const Oid schema = get_namespace_oid(parts_of(table.target)->schemaname, true);
    auto has = [](PGFunction test, Oid object, const char *right) {
        return DatumGetBool(DirectFunctionCall2(test, ObjectIdGetDatum(object), CStringGetTextDatum(right)));
    };
    if (OidIsValid(table.history) ? !has(has_any_column_privilege_id, table.history, "INSERT") ||
                                        !has(has_any_column_privilege_id, table.history, "UPDATE")
        : OidIsValid(schema) ? !has(has_schema_privilege_id, schema, "CREATE")
                             : !has(has_database_privilege_id, MyDatabaseId, "CREATE"))
        ereport(
            ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("permission denied to write %s", table.target),
            errhint(
                "The role needs INSERT and UPDATE on a history table, CREATE on its schema to make it, and "
                "CREATE on the database to make the schema."));
}

struct Verdict {
    const TrackedTable *table;
    const char *key = nullptr;
    const char *message = nullptr;
    bool published = false; // so that capture must be possible
};

// Plans the table's call, and reads no rows. The caller rolls it back, which releases its locks.
void check_call(TrackedTable &table, Verdict &verdict, MemoryContext lasting) {
    const char *publication = table.definition->publication;
    verdict.published = publication && !verdict.message &&
                        capture::is_published(publication, table.source, !is_pattern(*table.definition));
    if (verdict.published)
        capture::check_source(table.source);
    check_may_write(table);
    as_defined(*table.definition, [&] {
        follow_excluded_columns(table, Lost::forgotten, lasting);
        if (verdict.message)
            return;
        const snapshot::Run run(call_for(table, true, false));
        ListCell *cell;
        foreach (cell, run.plan().source.relations)
            if (const char *name = name_of(lfirst_oid(cell)))
                check_lasting(parts_of(name)->schemaname, name);
        if (verdict.published)
            capture::check_call(publication, run);
        table.call_hash = run.call_hash();
        verdict.key = MemoryContextStrdup(lasting, pg::join(pg::names_of(run.plan().key().values())));
    });
}

void check_exclusions_apply(const Definition &pattern, const pg::Vec<TrackedTable *> &tables) {
    const char *list = pattern.options.text("exclude_cols");
    pg::Columns found;
    for (const TrackedTable *table : tables)
        for (const runlog::ExcludedColumn &column : table->excluded)
            found.push({column.excluded_as});
    for (const char *name : list ? snapshot::parse_excluded(list, found) : pg::Strings())
        if (pg::find_column(found, name) < 0)
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                    errmsg("no table that %s covers has a column \"%s\" to exclude", pattern.source, name),
                    errhint("Check its spelling."));
}

// One table's fault does not refuse a pattern, which must also cover tables that are yet to come.
bool check_tables(Turn &turn, const Definition &definition, const pg::Vec<TrackedTable *> &tables,
                  pg::Vec<Verdict> &verdicts) {
    MemoryContext context = CurrentMemoryContext;
    ErrorData *first_error = nullptr;
    for (TrackedTable *table : tables) {
        Verdict &verdict = verdicts.push({table, nullptr, reason_to_skip(*table)});
        table->call_hash.reset();
        table->changed = true;
        if (table->source_name && !OidIsValid(table->source))
            continue;
        const Turn::Setbacks *setbacks = turn.setbacks_of(table->target);
        if (setbacks && setbacks->error)
            turn.raise(setbacks->error);
        bool locked = false;
        ErrorData *error = try_alone([&] {
            if (locked = lock_tables(turn, *table, Access::read); locked)
                check_call(*table, verdict, context);
            return false;
        });
        if (error && is_lock_conflict(*error))
            turn.pause_for(table->target);
        if (error ? is_lock_conflict(*error) : !locked)
            return false;
        if (error && verdict.published)
            turn.raise(error);
        if (error)
            verdict.message = describe(*error);
        first_error = first_error ? first_error : error;
    }
    if (first_error && std::ranges::none_of(verdicts, &Verdict::key))
        turn.raise(first_error);
    check_exclusions_apply(definition, tables);
    return true;
}

void check_capture(const Coverage &coverage, const Definition &definition) {
    capture::check_server(definition.publication);
    for (const Definition *other : coverage.definitions())
        if (other->publication && pg::same(other->job, definition.job) &&
            !pg::same(other->publication, definition.publication))
            refuse_option(
                psprintf("job \"%s\" already captures publication \"%s\"", other->job, other->publication),
                "Add the tables to that publication, or give another job.");
}

bool track(Turn &turn, const pg::NamedArguments &arguments, pg::ResultRows &result) {
    if (!lock_all_jobs(turn))
        return false;
    Coverage coverage;
    coverage.refresh(nullptr);
    const Definition &definition = define(coverage, arguments);
    if (definition.publication)
        check_capture(coverage, definition);
    coverage.refresh(nullptr);
    pg::Vec<Verdict> verdicts;
    if (!check_tables(turn, definition, coverage.tables([&](const TrackedTable &table) {
            return table.definition == &definition;
        }),
                      verdicts))
        return false;
    // Their partitions stay out once the excluded columns are known.
    coverage.refresh(definition.job);
    save(coverage);
    for (const auto &[table, key, message, published] : verdicts) {
        if (!key && !reason_to_skip(*table))
            ereport(WARNING, errmsg("%s will fail: %s", table->target, message));
        const char *source = name_of(table->source);
        result.add({pg::text_value(source               ? source
                                   : table->source_name ? table->source_name
                                                        : definition.source),
                    pg::text_value(table->target), pg::text_value(key), pg::text_value(message)});
    }
    return true;
}

bool untrack(Turn &turn, const char *target) {
    if (!lock_all_jobs(turn))
        return false;
    Coverage coverage;
    coverage.refresh(nullptr);
    if (const Definition *definition = coverage.definition_of(target))
        coverage.remove(*definition);
    else if (TrackedTable *table = coverage.table_of(target))
        coverage.leave_out(*table);
    else
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("no job of role %s tracks %s", quote_identifier(GetUserNameFromId(GetUserId(), false)),
                       target),
                errhint("Give a target as scd2_jobs or scd2_status shows it."));
    save(coverage);
    return true;
}

} // namespace
} // namespace scd2::jobs

SQL_FUNCTION(scd2_track) {
    using namespace scd2;
    table::Extension::current();
    PreventCommandIfReadOnly("scd2_track()");
    pg::ResultRows result(fcinfo);
    const pg::NamedArguments arguments = pg::NamedArguments::of(fcinfo);
    jobs::Turn turn;
    turn.persist([&] { return jobs::track(turn, arguments, result); });
    return 0;
}

SQL_FUNCTION(scd2_untrack) {
    using namespace scd2;
    table::Extension::current();
    PreventCommandIfReadOnly("scd2_untrack()");
    const char *target = jobs::read_target(pg::NamedArguments::of(fcinfo).required("target"));
    jobs::Turn turn;
    turn.persist([&] { return jobs::untrack(turn, target); });
    PG_RETURN_VOID();
}
