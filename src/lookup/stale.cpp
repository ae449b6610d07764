#include "lookup/stale.h"

#include "pg/compat.h"
#include "pg/transaction.h"
#include "table/lock.h"

extern "C" {
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
}

namespace scd2::lookup {
namespace {

// The planner inlines only a lone function without ordinality. For the others, the executor checks.
bool may_be_inlined_call(const RangeTblEntry *entry, const FuncExpr *call) {
    if (entry->rtekind != RTE_FUNCTION || entry->funcordinality || list_length(entry->functions) != 1)
        return false;
    Node *function = linitial_node(RangeTblFunction, entry->functions)->funcexpr;
    return function && IsA(function, FuncExpr) && castNode(FuncExpr, function)->funcid == call->funcid &&
           castNode(FuncExpr, function)->funcresulttype == call->funcresulttype;
}

// A view keeps the names that it was made with, and the server cannot expand a whole row that has more.
void name_added_columns(RangeTblEntry *entry, TupleDesc columns) {
    List *&names = entry->eref->colnames;
    for (int i = list_length(names); i < columns->natts; i++) {
        Form_pg_attribute column = TupleDescAttr(columns, i);
        names = lappend(names, makeString(pstrdup(column->attisdropped ? "" : NameStr(column->attname))));
    }
}

struct StaleSearch {
    const List *entries;
    const FuncExpr *call;
    TupleDesc columns;
    int depth = -1;

    bool is_stale(const Var *var) const {
        if (static_cast<int>(var->varlevelsup) != depth || var->varattno <= 0 ||
            !may_be_inlined_call(list_nth_node(RangeTblEntry, entries, var->varno - 1), call))
            return false;
        if (var->varattno > columns->natts)
            return true;
        Form_pg_attribute column = TupleDescAttr(columns, var->varattno - 1);
        return column->atttypid != var->vartype || column->atttypmod != var->vartypmod ||
               column->attcollation != var->varcollid;
    }

    static bool finds(Node *node, void *self) {
        auto *search = static_cast<StaleSearch *>(self);
        if (!node)
            return false;
        if (IsA(node, Var))
            return search->is_stale(castNode(Var, node));
        if (!IsA(node, Query))
            return pg::walk_expression(node, finds, self);
        search->depth++;
        // A join lists all of its columns, also those that a view does not keep from changing.
        bool found = pg::walk_query(castNode(Query, node), finds, self, QTW_IGNORE_JOINALIASES);
        search->depth--;
        return found;
    }
};

bool is_rewritten(const Table &target) {
    return std::ranges::any_of(target.relations,
                               [](Oid relid) { return pg::is_rewritten_since(relid, GetActiveSnapshot()); });
}

// The layout is always read as it is now. Rows from a snapshot that is older than it could be misread.
bool is_visible(const Table &target) {
    return !is_rewritten(target) &&
           !pg::is_added_since(target.history.relid, target.layout, GetActiveSnapshot());
}

void check_visible(const Table &target) {
    if (!is_visible(target))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("%s %s after this query's snapshot was taken", target.history.sql,
                       is_rewritten(target) ? "was rewritten or truncated" : "got its layout"),
                errhint("Retry the transaction. A statement cannot both alter the table and read it."));
}

} // namespace

void lock_tables_of(const FuncExpr *call) {
    ListCell *cell;
    foreach (cell, call->args)
        if (Oid relid = table_of(exprType(static_cast<Node *>(lfirst(cell)))); OidIsValid(relid))
            table::lock_for_reading(relid);
}

void reconcile_columns(Query *query, const FuncExpr *call) {
    const Table *target = nullptr;
    ListCell *cell;
    foreach (cell, query->rtable)
        if (auto *entry = lfirst_node(RangeTblEntry, cell); may_be_inlined_call(entry, call)) {
            target = &Table::of_row_type(call->funcresulttype);
            name_added_columns(entry, target->row_type);
        }
    if (!target)
        return;
    StaleSearch search{query->rtable, call, target->row_type};
    if (StaleSearch::finds(reinterpret_cast<Node *>(query), &search))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("the columns of %s changed after this statement was analyzed", target->history.sql),
                errhint("Retry the transaction."));
}

void with_snapshot(const Table &target, pg::Callback<void()> body) {
    for (Oid relid : target.relations)
        LockRelationOid(relid, AccessShareLock);
    if (is_visible(target))
        return body();
    PushActiveSnapshot(GetTransactionSnapshot());
    check_visible(target);
    body();
    PopActiveSnapshot();
}

// Most statements take another snapshot after planning, so the check waits until the query runs.
const char *snapshot_check_sql(const Table &target) {
    if (!ActiveSnapshotSet() || is_visible(target))
        return nullptr;
    return psprintf("%s.scd2_check_snapshot('%u')", target.extension, target.history.relid);
}

SQL_FUNCTION(scd2_check_snapshot) {
    check_visible(Table::of_table(PG_GETARG_OID(0)));
    PG_RETURN_BOOL(true);
}

} // namespace scd2::lookup
