#include "citus/origin.h"

#include "citus/catalog.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "commands/defrem.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
}

namespace scd2::citus {
namespace {

// A query, within those around it.
struct Scope {
    Query *query;
    const Scope *outer;
};

// Whether the join tree has this range table entry, and no outer join can put NULLs in its place.
bool preserves(Node *tree, int entry) {
    if (IsA(tree, RangeTblRef))
        return castNode(RangeTblRef, tree)->rtindex == entry;
    if (IsA(tree, JoinExpr)) {
        JoinExpr *join = castNode(JoinExpr, tree);
        JoinType kind = join->jointype;
        return join->rtindex == entry ||
               ((kind == JOIN_INNER || kind == JOIN_LEFT) && preserves(join->larg, entry)) ||
               ((kind == JOIN_INNER || kind == JOIN_RIGHT) && preserves(join->rarg, entry));
    }
    ListCell *cell;
    foreach (cell, castNode(FromExpr, tree)->fromlist)
        if (preserves(static_cast<Node *>(lfirst(cell)), entry))
            return true;
    return false;
}

Origin trace_output(const Scope &scope, AttrNumber position);

Origin trace_cte(const Scope *scope, const RangeTblEntry *entry, AttrNumber position) {
    for (Index level = 0; level < entry->ctelevelsup; level++)
        scope = scope->outer;
    ListCell *cell;
    foreach (cell, scope->query->cteList)
        if (auto *cte = lfirst_node(CommonTableExpr, cell); pg::same(cte->ctename, entry->ctename))
            return cte->cterecursive ? Origin{}
                                     : trace_output({castNode(Query, cte->ctequery), scope}, position);
    return {};
}

Origin trace_entry(const Scope &scope, int index, AttrNumber position);

Origin trace(const Scope &scope, Node *expression) {
    if (!expression || !IsA(expression, Var))
        return {};
    const Var *var = castNode(Var, expression);
    if (var->varlevelsup > 0 || var->varattno <= 0 ||
        !preserves(reinterpret_cast<Node *>(scope.query->jointree), var->varno))
        return {};
    return trace_entry(scope, var->varno, var->varattno);
}

Origin trace_entry(const Scope &scope, int index, AttrNumber position) {
    const RangeTblEntry *entry = rt_fetch(index, scope.query->rtable);
    switch (entry->rtekind) {
    case RTE_RELATION:
        return {entry->relid, position, true};
    case RTE_SUBQUERY:
        return trace_output({entry->subquery, &scope}, position);
    case RTE_CTE:
        return trace_cte(&scope, entry, position);
    case RTE_JOIN:
        return trace(scope, static_cast<Node *>(list_nth(entry->joinaliasvars, position - 1)));
    default:
        return {};
    }
}

// A union's column comes from one table in each branch. The first stands for all.
Origin trace_branches(const Scope &scope, Node *branch, AttrNumber position) {
    if (IsA(branch, RangeTblRef))
        return trace_entry(scope, castNode(RangeTblRef, branch)->rtindex, position);
    const SetOperationStmt *operation = castNode(SetOperationStmt, branch);
    Origin left = trace_branches(scope, operation->larg, position);
    Origin right = trace_branches(scope, operation->rarg, position);
    bool alike = OidIsValid(left.relid) && OidIsValid(right.relid) && is_sharded_on(right) &&
                 get_atttype(left.relid, left.column) == get_atttype(right.relid, right.column);
    return alike ? Origin{left.relid, left.column, false} : Origin{};
}

Origin trace_output(const Scope &scope, AttrNumber position) {
    check_stack_depth();
    const Query *query = scope.query;
    if (query->setOperations)
        return trace_branches(scope, query->setOperations, position);
    if (query->groupingSets)
        return {};
    Origin origin =
        trace(scope, reinterpret_cast<Node *>(get_tle_by_resno(query->targetList, position)->expr));
    List *from = query->jointree->fromlist;
    origin.one_to_one &= list_length(from) == 1 && IsA(linitial(from), RangeTblRef) && !query->hasTargetSRFs;
    return origin;
}

bool is_covered(Relation table, Relation index, const pg::Vec<Origin> &outputs) {
    const FormData_pg_index &form = *index->rd_index;
    if (!form.indisunique || !form.indimmediate || !form.indisvalid || RelationGetIndexPredicate(index))
        return false;
    for (int i = 0; i < form.indnkeyatts; i++) {
        AttrNumber column = form.indkey.values[i];
        if (std::ranges::none_of(
                outputs, [&](const Origin &output) { return output.one_to_one && output.column == column; }))
            return false;
        // The index must mean the same by "equal" as the column does.
        Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), column - 1);
        Oid usual = GetDefaultOpClass(attribute->atttypid, index->rd_rel->relam);
        if (index->rd_indcollation[i] != attribute->attcollation || !OidIsValid(usual) ||
            index->rd_opfamily[i] != get_opclass_family(usual))
            return false;
    }
    return true;
}

} // namespace

pg::Vec<Origin> origins_of(const char *query_sql) {
    RawStmt *raw = linitial_node(RawStmt, raw_parser(query_sql, RAW_PARSE_DEFAULT));
    Query *query =
        linitial_node(Query, pg_analyze_and_rewrite_fixedparams(raw, query_sql, nullptr, 0, nullptr));
    pg::Vec<Origin> origins;
    for (int position = 1; position <= ExecCleanTargetListLength(query->targetList); position++)
        origins.push(trace_output({query, nullptr}, position));
    return origins;
}

bool is_sharded_on(const Origin &origin) {
    std::optional<table::Distribution> distribution = distribution_of(origin.relid);
    return distribution && distribution->hashed &&
           get_attnum(origin.relid, distribution->column) == origin.column;
}

bool are_unique(const pg::Vec<Origin> &outputs) {
    const Origin *sole = std::ranges::find_if(outputs, &Origin::one_to_one);
    if (sole == outputs.end())
        return false;
    Relation table = table_open(sole->relid, AccessShareLock);
    bool unique = false;
    ListCell *cell;
    foreach (cell, RelationGetIndexList(table)) {
        Relation index = index_open(lfirst_oid(cell), AccessShareLock);
        unique |= is_covered(table, index, outputs);
        index_close(index, NoLock);
    }
    table_close(table, NoLock);
    return unique;
}

} // namespace scd2::citus
