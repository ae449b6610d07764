#include "snapshot/queries.h"

#include "pg/transaction.h"
#include "store/budget.h"
#include "table/cluster.h"

extern "C" {
#include "utils/snapmgr.h"
}

namespace scd2::snapshot {
namespace {

// The open versions, fetched from their shards before a delete_scope that the shards cannot evaluate.
const char *gathered_table_sql(const Plan &plan) {
    pg::Strings columns = pg::names_of(plan.columns);
    for (const pg::Column &other : plan.history().all_columns)
        if (!pg::contains(columns, other.name))
            columns.push(other.name);
    return pg::fill(R"(
        (WITH gathered AS MATERIALIZED (SELECT {columns}, tableoid, ctid FROM {table} AS t WHERE {open})
         TABLE gathered))",
                    {{"columns", pg::join(columns.map(quote_identifier))},
                     {"table", evolved_table_sql(plan)},
                     {"open", plan.history().is_open_sql()}});
}

Queries plan_once(const Plan &plan) {
    Queries queries{pg::Select(plan.source.query_sql()), std::nullopt, std::nullopt, {}};
    queries.source.plan();
    if ((plan.delete_scope_sql || plan.history().distribution) && !plan.target.created) {
        queries.open = pg::Select(open_versions_sql(plan));
        if (!table::cluster().can_plan(plan.history(), *queries.open))
            queries.open = pg::Select(open_versions_sql(plan, gathered_table_sql(plan)));
        table::cluster().portably(plan.history(), [&] { queries.open->plan(); });
    }
    if (queries.open && !plan.history().distribution) {
        queries.in_scope = pg::Select(psprintf(
            "SELECT %s, tableoid, ctid FROM %s AS %s WHERE %s AND (%s)",
            store::Reader(plan.history(), plan.key(), plan.columns).list_sql(), evolved_table_sql(plan),
            quote_identifier(plan.alias()), plan.history().is_open_sql(), plan.delete_scope_sql));
        queries.in_scope->plan();
    }
    return queries;
}

pg::Vec<Oid> children_of_all(const List *relations, pg::Callback<pg::Vec<Oid>(Oid)> children_of) {
    pg::Vec<Oid> parents;
    ListCell *cell;
    foreach (cell, relations)
        // A plan also lists its constants of type oid, which may be anything.
        if (char kind = get_rel_relkind(lfirst_oid(cell));
            kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE || kind == RELKIND_FOREIGN_TABLE)
            parents.push(lfirst_oid(cell));
    std::ranges::sort(parents);
    pg::Vec<Oid> children;
    for (Oid parent : std::span(parents.begin(), std::unique(parents.begin(), parents.end())))
        children.append(children_of(parent));
    return children;
}

} // namespace

const char *evolved_table_sql(const Plan &plan) {
    const table::History &history = plan.history();
    pg::Strings columns{"tableoid", "ctid"};
    bool evolved = true;
    for (const pg::Column &wanted : plan.columns) {
        int position = pg::find_column(history.all_columns, wanted.name);
        const char *name = quote_identifier(wanted.name);
        const char *stored = quote_identifier(plan.target.stored_name(wanted.name));
        if (!pg::same(stored, name))
            columns.push(psprintf("%s::%s AS %s", stored, pg::type_sql(wanted.type), stored));
        else if (position >= 0 && history.all_columns[position].type == wanted.type) {
            columns.push(name);
            continue;
        }
        evolved = false;
        columns.push(psprintf("%s::%s%s AS %s", position < 0 ? "NULL" : stored, pg::type_sql(wanted.type),
                              pg::collate_sql(wanted.collation), name));
    }
    if (evolved)
        return history.sql;
    for (const pg::Column &other : history.all_columns)
        if (pg::find_column(plan.columns, other.name) < 0)
            columns.push(quote_identifier(other.name));
    return psprintf("(SELECT %s FROM %s)", pg::join(columns), history.sql);
}

const char *open_versions_sql(const Plan &plan, const char *table) {
    return table::cluster().callers_sql(pg::fill(
        R"(SELECT {columns}, tableoid, ctid, {in_scope} AS "scd2 in scope" FROM {table} AS {alias} WHERE {open})",
        {{"columns", store::Reader(plan.history(), plan.key(), plan.columns).list_sql()},
         {"in_scope", plan.delete_scope_sql ? plan.delete_scope_sql : "true"},
         {"table", table ? table : evolved_table_sql(plan)},
         {"alias", quote_identifier(plan.alias())},
         {"open", plan.history().is_open_sql()}}));
}

// No lock of ours keeps a partition from being attached, and a plan does not say which ones it pruned. So the
// partitions are listed before and after planning, until the lists agree.
Queries Queries::of(const Plan &plan) {
    auto now = [](Oid relid) { return pg::children_of(relid); };
    for (pg::Vec<Oid> before = children_of_all(plan.source.relations, now);;) {
        Queries queries = plan_once(plan);
        queries.children = children_of_all(queries.relations(), now);
        if (std::ranges::equal(queries.children, before))
            return queries;
        before = queries.children;
    }
}

exec::Rows Queries::read_open(const Plan &plan, const store::Reader &reader) const {
    exec::HeapScan *heap = open ? nullptr : reader.heap(evolved_table_sql(plan));
    if (!heap)
        return {open ? *open : pg::Select(open_versions_sql(plan)), store::list_kilobytes()};
    for (const table::OpenIndex &index : plan.target.open_indexes)
        heap->narrow_to(index.table, index.index);
    return exec::Rows(heap);
}

List *Queries::relations() const {
    return list_concat_copy(source.plan()->relationOids, open ? open->plan()->relationOids : NIL);
}

void Queries::check_snapshot() const {
    const List *all = relations();
    ListCell *cell;
    foreach (cell, all)
        pg::check_snapshot_covers(lfirst_oid(cell));
    auto seen = [](Oid relid) { return pg::children_seen_by(relid, GetActiveSnapshot()); };
    if (!std::ranges::equal(children_of_all(all, seen), children))
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
            errmsg("a table that the run reads has gained or lost partitions since the transaction began"),
            errhint("Retry the transaction."));
}

} // namespace scd2::snapshot
