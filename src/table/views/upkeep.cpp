#include "table/views/upkeep.h"

#include "pg/spi.h"
#include "pg/transaction.h"
#include "table/row_type.h"

extern "C" {
#include "catalog/pg_namespace.h"
#include "commands/defrem.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
}

namespace scd2::table {
namespace {

constexpr const char *anchor_prefix = "scd2_views_of";
constexpr int polite_tries = 10;

pg::Vec<Oid> anchors_of(Oid history_schema) {
    pg::Vec<Oid> anchors;
    for (Oid view : views_using(NamespaceRelationId, history_schema))
        if (const char *name = get_rel_name(view); name && std::string_view(name).starts_with(anchor_prefix))
            anchors.push(view);
    return anchors;
}

// The moment of scd2.as_of, for comparing with a meta column.
const char *moment_sql(const History &history, Meta column) {
    const char *call = psprintf("scd2_internal.scd2_view_time(NULL::%s, %s)",
                                history.column(column)->type == TIMESTAMPTZOID ? "timestamptz" : "timestamp",
                                quote_literal_cstr(pg_get_timezone_name(history.layout.zone)));
    // Citus's workers do not have the setting. A subquery on a local table is evaluated before they are
    // asked.
    return history.distribution ? psprintf("(SELECT %s FROM pg_am LIMIT 1)", call) : call;
}

// These come before the table's own columns, because a view can gain columns only at its end.
pg::Strings version_columns(const History &history) {
    const char *start = history.meta_sql(Meta::valid_from, "t");
    const char *end = history.meta_sql(Meta::valid_to, "t");
    const char *open = history.is_open_sql("t");
    const std::pair<const char *, const char *> added[]{
        {"version_id", history.meta_sql(Meta::scd_id, "t")},
        {"version", psprintf("row_number() OVER (PARTITION BY %s ORDER BY %s)",
                             pg::join(history.key().sql(history.relid, "t")), start)},
        {"valid_from", start},
        {"valid_to", history.open_end ? psprintf("CASE WHEN NOT %s THEN %s END", open, end) : end},
        {"is_current", open}};
    const pg::Columns own = history.columns();
    pg::Strings columns;
    for (auto [name, sql] : added) {
        while (pg::find_column(own, name) >= 0)
            name = psprintf("scd2_%s", name);
        columns.push(psprintf("%s AS %s", sql, quote_identifier(name)));
    }
    return columns;
}

// Needs fixed settings.
ViewDefinition definition_of(const History &history, ViewKind kind) {
    pg::Strings columns = kind == ViewKind::versions ? version_columns(history) : pg::Strings();
    for (const pg::Column &column : history.columns())
        columns.push(pg::column_sql("t", column.name));
    pg::Strings conditions;
    if (kind == ViewKind::current)
        conditions.push(history.is_open_sql("t"));
    if (kind == ViewKind::as_of)
        conditions.push(psprintf("%s <= %s AND (%s > %s OR %s)", history.meta_sql(Meta::valid_from, "t"),
                                 moment_sql(history, Meta::valid_from), history.meta_sql(Meta::valid_to, "t"),
                                 moment_sql(history, Meta::valid_to), history.is_open_sql("t")));
    conditions.push(psprintf("NOT %s", history.is_tombstone_sql("t")));
    // Without a barrier, a function in the reader's WHERE could be shown the closed versions.
    return {kind,
            psprintf("SELECT %s FROM %s AS t WHERE %s", pg::join(columns), history.sql,
                     pg::join(conditions, " AND ")),
            kind == ViewKind::current};
}

const char *name_of(const History &history, ViewKind kind) {
    const char *table = get_rel_name(history.relid);
    return kind == ViewKind::as_of
               ? table
               : makeObjectName(table, nullptr, kind == ViewKind::current ? "current" : "versions");
}

void follow_table(const History &history, const View &view) {
    pg::with_fixed_settings([&] {
        const ViewDefinition definition = definition_of(history, view.kind);
        if (view.has(definition) || !ConditionalLockRelationOid(view.relid, AccessExclusiveLock))
            return;
        // Rather than leave a view unreadable, the statement that suspended it fails.
        if (view.is_suspended())
            return view.replace(definition);
        if (const ErrorData *error = pg::attempt([&] { view.replace(definition); }))
            ereport(WARNING,
                    errmsg("view %s could not follow its history table", pg::relation_sql(view.relid)),
                    errdetail_internal("%s", error->message),
                    errhint("Remove the cause, and call scd2_create_views() again."));
    });
}

// Waits only for `first`. If another is in use, it gives all of them up and returns that one.
Oid lock_all_or_none(const pg::Vec<Oid> &relations, Oid first) {
    LockRelationOid(first, AccessExclusiveLock);
    const Oid *busy = std::ranges::find_if(
        relations, [](Oid relation) { return !ConditionalLockRelationOid(relation, AccessExclusiveLock); });
    UnlockRelationOid(first, AccessExclusiveLock);
    if (busy == relations.end())
        return InvalidOid;
    for (const Oid *held = relations.begin(); held != busy; held++)
        UnlockRelationOid(*held, AccessExclusiveLock);
    return *busy;
}

} // namespace

Oid anchor_views(Oid history_schema, Oid view_schema) {
    const char *history_name = get_namespace_name(history_schema);
    const char *schema_name = get_namespace_name(view_schema);
    pg::lock_name(psprintf("views %u", view_schema));
    for (Oid anchor : anchors_of(history_schema)) {
        if (get_rel_namespace(anchor) != view_schema)
            continue;
        const Oid owner = owner_of(anchor);
        if (!has_privs_of_role(GetUserId(), owner))
            ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                    errmsg("the views in schema %s belong to role %s", quote_identifier(schema_name),
                           quote_identifier(GetUserNameFromId(owner, false))),
                    errhint("Make the call as that role, or give another view_schema."));
        return owner;
    }
    as_view_owner(GetUserId(), [&] {
        const char *anchor =
            quote_qualified_identifier(schema_name, makeObjectName(anchor_prefix, history_name, nullptr));
        pg::run(psprintf("CREATE VIEW %s AS SELECT %s::regnamespace::text AS history_schema", anchor,
                         quote_literal_cstr(quote_identifier(history_name))));
        pg::run(
            psprintf("COMMENT ON VIEW %s IS 'while this view exists, scd2 keeps the views in this schema in "
                     "step with their history tables'",
                     anchor));
    });
    return GetUserId();
}

void make_views(const History &history, Oid view_schema, Oid owner, ViewOutcome outcome) {
    const pg::Vec<View> existing = views_of(history.relid);
    for (ViewKind kind : {ViewKind::as_of, ViewKind::current, ViewKind::versions}) {
        const char *name = name_of(history, kind);
        const Oid relid = get_relname_relid(name, view_schema);
        const View *view = std::ranges::find(existing, relid, &View::relid);
        const char *obstacle = nullptr;
        auto make = [&] {
            const ViewDefinition definition = definition_of(history, kind);
            if (!OidIsValid(relid))
                create_view(view_schema, name, definition);
            else if (!view->has(definition))
                view->replace(definition);
        };
        if (OidIsValid(relid) && (view == existing.end() || view->kind != kind))
            obstacle = "its name is taken";
        else if (const ErrorData *error = pg::attempt([&] { as_view_owner(owner, make); }))
            obstacle = error->message;
        outcome(quote_qualified_identifier(get_namespace_name(view_schema), name), obstacle);
    }
}

void warn_of_skipped_view(const char *view, const char *obstacle) {
    if (obstacle)
        ereport(WARNING, errmsg("view %s was not made: %s", view, obstacle),
                errhint("Remove the cause, and call scd2_create_views() again."));
}

pg::Vec<View> views_of(Oid relid) {
    const Oid history_schema = get_rel_namespace(relid);
    const pg::Vec<Oid> schemas = anchors_of(history_schema).map(get_rel_namespace);
    pg::Vec<View> views;
    for (const View &view : schemas.empty() ? pg::Vec<View>() : View::over(relid))
        if (schemas.contains(view.schema) && has_schema_right(view.owner, history_schema, "USAGE"))
            views.push(view);
    return views;
}

void keep_views(const History &history, bool is_new) {
    if (is_new)
        for (Oid anchor : anchors_of(get_rel_namespace(history.relid)))
            make_views(history, get_rel_namespace(anchor), owner_of(anchor),
                       [](const char *view, const char *obstacle) { warn_of_skipped_view(view, obstacle); });
    else
        for (const View &view : views_of(history.relid))
            follow_table(history, view);
}

// A reader that holds one of the views may go on to read another. So this waits for one lock at a time, and
// holds none meanwhile. If steady traffic defeats that, it takes them all in the order that a query does.
void lock_views(Oid relid) {
    pg::Vec<Oid> relations;
    for (const View &view : views_of(relid))
        view.list_with_reports(relations);
    if (relations.empty())
        return;
    relations.push(relid);
    Oid busy = relations[0];
    for (int tries = 0; tries < polite_tries && OidIsValid(busy); tries++)
        busy = lock_all_or_none(relations, busy);
    if (OidIsValid(busy))
        for (Oid relation : relations)
            LockRelationOid(relation, AccessExclusiveLock);
}

void suspend_views(Oid relid) {
    for (const View &view : views_of(relid))
        view.suspend(relid);
}

// Dropping a column of the key takes the layout with it. The views then stay suspended.
void resume_views(Oid relid) {
    if (has_layout(relid) && !views_of(relid).empty())
        keep_views(History::describe(relid), false);
}

} // namespace scd2::table
