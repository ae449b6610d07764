#include "citus/planner.h"

#include "citus/callers_text.h"
#include "citus/catalog.h"
#include "citus/placement.h"
#include "citus/settings.h"
#include "pg/compat.h"

extern "C" {
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "utils/guc.h"
}

namespace scd2::citus {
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
           call->funcresulttype != RECORDOID && distribution_of(get_typ_typrelid(call->funcresulttype));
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

// The planner's arguments vary with the server's version, but start with these.
template <class... Others>
PlannedStmt *plan(Query *query, const char *text, Others... others) {
    auto go_on = [&] { return (next_planner ? next_planner : standard_planner)(query, text, others...); };
    if (!is_installed())
        return go_on();
    PlannerInfo *root = makeNode(PlannerInfo);
    root->glob = makeNode(PlannerGlobal);
    inline_lookups(reinterpret_cast<Node *>(query), root);
    const bool for_run = holds_callers_text(text);
    const bool watched = root->parse || for_run || callers_functions_may_run();
    List *relations = watched ? relations_of(query) : NIL;
    if (!root->parse && !any_in_shards(relations))
        return go_on();

    PlannedStmt *statement = nullptr;
    with_portable_constants([&] {
        if (for_run)
            query = evaluate_stable_calls(query);
        with_retry_after_moves([&] { statement = go_on(); });
    });
    ListCell *cell;
    foreach (cell, relations)
        check_snapshot_covers_shards(lfirst_oid(cell));
    statement->relationOids = list_concat_unique_oid(statement->relationOids, relations);
    statement->invalItems = list_concat(statement->invalItems, root->glob->invalItems);
    statement->dependsOnRole |= root->glob->dependsOnRole;
    return statement;
}

} // namespace

// Citus insists on being loaded first, so this hook runs before its own.
void install_planner_hook() {
    if (!GetConfigOption("citus.version", true, false))
        return;
    next_planner = planner_hook;
    planner_hook = plan;
}

bool is_inlining_early() {
    return inlining_early;
}

} // namespace scd2::citus
