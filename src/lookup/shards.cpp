#include "lookup/shards.h"

#include "citus/catalog.h"
#include "citus/statements.h"
#include "pg/versions.h"

extern "C" {
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "utils/guc.h"
}

namespace scd2::lookup {
namespace {

planner_hook_type next_planner = nullptr;
bool inlining_early = false;

bool is_lookup_in_shards(const RangeTblEntry *entry) {
    if (entry->rtekind != RTE_FUNCTION || list_length(entry->functions) != 1)
        return false;
    Node *expression = linitial_node(RangeTblFunction, entry->functions)->funcexpr;
    if (!IsA(expression, FuncExpr))
        return false;
    const FuncExpr *call = castNode(FuncExpr, expression);
    Oid support = get_func_support(call->funcid);
    return OidIsValid(support) && pg::same(get_func_name(support), "scd2_inline_support") &&
           call->funcresulttype != RECORDOID &&
           citus::distribution_of(get_typ_typrelid(call->funcresulttype));
}

// As the planner's preprocess_function_rtes() does it.
void inline_call(PlannerInfo *root, RangeTblEntry *entry) {
    entry->functions =
        reinterpret_cast<List *>(eval_const_expressions(root, reinterpret_cast<Node *>(entry->functions)));
    Query *body = nullptr;
    inlining_early = true;
    PG_TRY();
    { body = inline_set_returning_function(root, entry); }
    PG_FINALLY();
    { inlining_early = false; }
    PG_END_TRY();
    if (!body)
        return;
    entry->rtekind = RTE_SUBQUERY;
    entry->subquery = body;
    entry->functions = NIL;
}

bool inline_lookups(Node *node, void *context) {
    if (!node)
        return false;
    if (!IsA(node, Query))
        return pg::walk_expression(node, inline_lookups, context);
    auto *root = static_cast<PlannerInfo *>(context);
    Query *query = castNode(Query, node);
    ListCell *cell;
    foreach (cell, query->rtable)
        if (auto *entry = lfirst_node(RangeTblEntry, cell); is_lookup_in_shards(entry)) {
            root->parse = query;
            inline_call(root, entry);
        }
    return pg::walk_query(query, inline_lookups, context);
}

// The planner's arguments vary with the server's version, but start with the query.
template <class... Others>
PlannedStmt *plan(Query *query, Others... others) {
    PlannerInfo *root = makeNode(PlannerInfo);
    root->glob = makeNode(PlannerGlobal);
    if (citus::is_installed())
        inline_lookups(reinterpret_cast<Node *>(query), root);
    auto go_on = [&] { return (next_planner ? next_planner : standard_planner)(query, others...); };
    if (!root->parse)
        return go_on();
    PlannedStmt *statement = nullptr;
    citus::with_portable_constants([&] { statement = go_on(); });
    statement->invalItems = list_concat(statement->invalItems, root->glob->invalItems);
    statement->dependsOnRole |= root->glob->dependsOnRole;
    return statement;
}

} // namespace

// Citus insists on being loaded first, so this hook runs before its own.
void install_early_inlining_hook() {
    if (!GetConfigOption("citus.version", true, false))
        return;
    next_planner = planner_hook;
    planner_hook = plan;
}

bool is_inlining_early() {
    return inlining_early;
}

} // namespace scd2::lookup
