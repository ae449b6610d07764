#include "table/views/view.h"

#include "pg/transaction.h"
#include "table/cluster.h"
#include "table/row_type.h"
#include "table/views/reshape.h"

#include <xxhash.h>

extern "C" {
#include "access/relation.h"
#include "catalog/pg_rewrite.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
}

namespace scd2::table {
namespace {

constexpr std::array kind_names{"current", "versions", "as_of", "report"};

// Never 0.
uint32 hash_of(const char *text) {
    return static_cast<uint32>(XXH3_64bits(text, strlen(text))) | 1;
}

const char *mark_prefix(ViewKind kind, const char *name) {
    return psprintf("scd2 %s %08x ", kind_names[static_cast<int>(kind)], hash_of(name));
}

void write_view(const char *command, Oid schema, const char *name, const ViewDefinition &definition,
                uint32 query_hash) {
    pg::Strings options;
    if (definition.security_barrier)
        options.push("security_barrier = true");
    if (definition.security_invoker)
        options.push("security_invoker = true");
    pg::run(psprintf("%s VIEW %s %s AS SELECT * FROM (%s) AS \"%s%08x\"", command,
                     quote_qualified_identifier(get_namespace_name(schema), name),
                     options.empty() ? "" : psprintf("WITH (%s)", pg::join(options)), definition.sql,
                     mark_prefix(definition.kind, name), query_hash));
}

struct Suspended {
    Oid relid;
    const char *sql;
};

pg::Vec<Suspended> suspend_reports_over(Oid relid) {
    pg::Vec<Suspended> reports;
    for (const View &report : View::over(relid)) {
        reports.push({report.relid, pg_get_querydef(report.query, false)});
        report.suspend();
    }
    return reports;
}

// A report that no longer works must not stop the run that changed a column.
void resume(const Suspended &report) {
    const std::optional<View> view = View::find(report.relid);
    if (!view)
        return;
    if (const ErrorData *error = pg::attempt([&] { view->replace({ViewKind::report, report.sql}); }))
        ereport(WARNING, errmsg("view %s could not follow its history table", pg::relation_sql(report.relid)),
                errdetail_internal("%s", error->message),
                errhint("Reading it fails until scd2_create_views() has made it again."));
}

} // namespace

ViewDefinition with_options_of(Oid relid, ViewDefinition definition) {
    Relation view = relation_open(relid, AccessShareLock);
    definition.security_barrier |= RelationIsSecurityView(view);
    definition.security_invoker |= RelationHasSecurityInvoker(view);
    relation_close(view, NoLock);
    return definition;
}

bool has_schema_right(Oid role, Oid schema, const char *right) {
    return DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(role),
                                            ObjectIdGetDatum(schema), CStringGetTextDatum(right)));
}

Oid owner_of(Oid relid) {
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
    if (!row)
        return InvalidOid;
    const Oid owner = reinterpret_cast<Form_pg_class>(GETSTRUCT(row))->relowner;
    ReleaseSysCache(row);
    return owner;
}

Query *stored_query(Oid relid) {
    HeapTuple rule = SearchSysCache2(RULERELNAME, ObjectIdGetDatum(relid), CStringGetDatum("_RETURN"));
    if (!rule)
        return nullptr;
    bool null;
    char *actions = pg::string_of(SysCacheGetAttr(RULERELNAME, rule, Anum_pg_rewrite_ev_action, &null));
    ReleaseSysCache(rule);
    return linitial_node(Query, static_cast<List *>(stringToNode(actions)));
}

std::optional<View> View::find(Oid relid) {
    const char *name = get_rel_name(relid);
    const Oid schema = get_rel_namespace(relid);
    const Oid owner = owner_of(relid);
    const Query *outer = get_rel_relkind(relid) == RELKIND_VIEW ? stored_query(relid) : nullptr;
    if (!name || !outer || outer->rtable == NIL || !has_schema_right(owner, schema, "CREATE") ||
        !has_schema_right(owner, schema, "USAGE"))
        return std::nullopt;
    const RangeTblEntry *entry = llast_node(RangeTblEntry, outer->rtable);
    if (entry->rtekind != RTE_SUBQUERY)
        return std::nullopt;
    const std::string_view alias = entry->eref->aliasname;
    for (ViewKind kind : {ViewKind::current, ViewKind::versions, ViewKind::as_of, ViewKind::report})
        if (const std::string_view prefix = mark_prefix(kind, name); alias.starts_with(prefix)) {
            const uint32 query_hash = strtoul(entry->eref->aliasname + prefix.size(), nullptr, 16);
            return View{relid, schema, owner, kind, query_hash, entry->subquery};
        }
    return std::nullopt;
}

pg::Vec<View> View::over(Oid relid) {
    const bool wants_reports = get_rel_relkind(relid) == RELKIND_VIEW;
    pg::Vec<View> views;
    for (Oid user : views_using(RelationRelationId, relid))
        if (std::optional<View> view = find(user); view && (view->kind == ViewKind::report) == wants_reports)
            views.push(*view);
    std::ranges::sort(views, {}, &View::relid);
    return views;
}

bool View::has(const ViewDefinition &definition) const {
    return query_hash == hash_of(definition.sql);
}

void View::list_with_reports(pg::Vec<Oid> &views) const {
    check_stack_depth();
    for (const View &report : over(relid))
        if (!views.contains(report.relid))
            report.list_with_reports(views);
    views.push(relid);
}

void View::suspend(Oid table) const {
    as_view_owner(owner, [&] {
        const pg::Strings nulls = view_columns(relid).map([](const pg::Column &column) -> const char * {
            return psprintf("NULL::%s%s AS %s", pg::type_sql(column.type, column.typmod),
                            pg::collate_sql(column.collation), quote_identifier(column.name));
        });
        const char *sql = psprintf("SELECT %s %s WHERE scd2_internal.scd2_suspended_view()", pg::join(nulls),
                                   OidIsValid(table) ? psprintf("FROM %s", pg::relation_sql(table)) : "");
        write_view("CREATE OR REPLACE", schema, get_rel_name(relid), with_options_of(relid, {kind, sql}), 0);
    });
}

void View::replace(const ViewDefinition &given) const {
    check_stack_depth();
    as_view_owner(owner, [&] {
        const char *name = get_rel_name(relid);
        const ViewDefinition definition = with_options_of(relid, given);
        const pg::Columns wanted = pg::columns_of(pg::Select(definition.sql).columns());
        // A table's column cannot be dropped while a view reads it, so the positions still mean what they
        // did.
        if (kind != ViewKind::report && !is_suspended())
            rename_columns(relid, wanted);

        const Difference difference = compare_columns(relid, wanted);
        const pg::Vec<Suspended> reports =
            difference == Difference::additions ? pg::Vec<Suspended>() : suspend_reports_over(relid);
        if (difference == Difference::names)
            recreate_with_grants(relid, [&] { create_view(schema, name, definition); });
        else {
            if (difference == Difference::types)
                retype_columns(relid, wanted);
            write_view("CREATE OR REPLACE", schema, name, definition, hash_of(definition.sql));
        }
        for (const Suspended &report : reports)
            resume(report);
    });
}

void as_view_owner(Oid role, pg::Callback<void()> body) {
    pg::as_role(role, [&] { cluster().locally(body); });
}

void create_view(Oid schema, const char *name, const ViewDefinition &definition) {
    write_view("CREATE", schema, name, definition, hash_of(definition.sql));
}

SQL_FUNCTION(scd2_suspended_view) {
    (void)fcinfo;
    ereport(
        ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
        errmsg("this query reads a view that no longer fits its history table or its original"),
        errhint("Have the view's owner call scd2_create_views() again. Its result says what is in the way."));
}

} // namespace scd2::table
