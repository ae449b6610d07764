#include "citus/callers_text.h"

#include "citus/catalog.h"
#include "pg/compat.h"
#include "pg/transaction.h"

extern "C" {
#include "optimizer/optimizer.h"
}

namespace scd2::citus {
namespace {

constexpr const char *mark = "/* scd2: evaluated on the coordinator */";

bool functions_may_run = false;

bool needs_its_query(Node *node, void *context) {
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_Var:
    case T_Param:
    case T_SubLink:
    case T_Aggref:
    case T_GroupingFunc:
    case T_WindowFunc:
    case T_CaseTestExpr:
        return true;
    default:
        return pg::walk_expression(node, needs_its_query, context);
    }
}

bool is_stable_call(Node *node) {
    return (IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, CoerceViaIO) ||
            IsA(node, SQLValueFunction)) &&
           !needs_its_query(node, nullptr) && !expression_returns_set(node) &&
           get_typtype(exprType(node)) != TYPTYPE_PSEUDO && contain_mutable_functions(node) &&
           !contain_volatile_functions(node);
}

Node *evaluate(Node *node, void *context) {
    if (!node)
        return nullptr;
    if (IsA(node, Query))
        return reinterpret_cast<Node *>(pg::mutate_query(castNode(Query, node), evaluate, context));
    // A function in FROM has to stay a function.
    if (IsA(node, RangeTblFunction)) {
        auto *entry = pg::make<RangeTblFunction>(*castNode(RangeTblFunction, node));
        entry->funcexpr = pg::mutate_expression(entry->funcexpr, evaluate, context);
        return reinterpret_cast<Node *>(entry);
    }
    if (!is_stable_call(node))
        return pg::mutate_expression(node, evaluate, context);
    return reinterpret_cast<Node *>(evaluate_expr(expression_planner(reinterpret_cast<Expr *>(node)),
                                                  exprType(node), exprTypmod(node), exprCollation(node)));
}

} // namespace

const char *with_callers_text(const char *query) {
    return is_installed() ? psprintf("%s %s", mark, query) : query;
}

bool holds_callers_text(const char *statement) {
    return statement && strstr(statement, mark);
}

void with_callers_functions(pg::Callback<void()> body) {
    const bool outer = std::exchange(functions_may_run, true);
    PG_TRY();
    { body(); }
    PG_FINALLY();
    { functions_may_run = outer; }
    PG_END_TRY();
}

bool callers_functions_may_run() {
    return functions_may_run;
}

List *relations_of(Query *query) {
    List *relations = NIL;
    List *functions = NIL;
    bool has_policies = false;
    extract_query_dependencies(reinterpret_cast<Node *>(query), &relations, &functions, &has_policies);
    return relations;
}

bool any_in_shards(const List *relations) {
    ListCell *cell;
    foreach (cell, relations)
        if (distribution_of(lfirst_oid(cell)))
            return true;
    return false;
}

Query *evaluate_stable_calls(Query *query) {
    // A function must see what was committed while the run waited for its lock.
    pg::with_new_snapshot(
        [&] { with_callers_functions([&] { query = pg::mutate_query(query, evaluate, nullptr); }); });
    return query;
}

} // namespace scd2::citus
