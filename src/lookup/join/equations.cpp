#include "lookup/join/equations.h"

extern "C" {
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
}

namespace scd2::lookup {
namespace {

// The only side that an expression reads, if there is one.
std::optional<Side> side_of(Node *operand) {
    int table;
    if (!bms_get_singleton_member(pull_varnos(nullptr, operand), &table))
        return std::nullopt;
    return table == 1 ? side_a : side_b;
}

} // namespace

std::optional<Equations::Equation> Equations::as_equation(Node *clause) {
    if (!is_opclause(clause) || list_length(castNode(OpExpr, clause)->args) != 2)
        return std::nullopt;
    auto *operation = castNode(OpExpr, clause);
    std::array operands{get_leftop(operation), get_rightop(operation)};
    std::optional<Side> left = side_of(operands[0]);
    std::optional<Side> right = side_of(operands[1]);
    std::array<RegProcedure, 2> hashes;
    if (!left || !right || left == right || !op_hashjoinable(operation->opno, exprType(operands[0])) ||
        !op_strict(operation->opno) || !get_op_hash_functions(operation->opno, &hashes[0], &hashes[1]))
        return std::nullopt;

    Equation equation{};
    equation.collation = operation->inputcollid;
    equation.a_is_left = left == side_a;
    fmgr_info(get_opcode(operation->opno), &equation.equal);
    for (int i : {0, 1}) {
        Side side = i == 0 ? *left : *right;
        ChangeVarNodes(operands[i], 2, 1, 0);
        equation.operands[side] = operands[i];
        fmgr_info(hashes[i], &equation.hashes[side]);
    }
    return equation;
}

std::optional<Equations> Equations::of(const Join &join) {
    Expr *condition = join.condition.tree;
    auto *tree = reinterpret_cast<Node *>(condition);
    if (contain_subplans(tree) || contain_volatile_functions(tree))
        return std::nullopt;
    Equations all;
    List *rest = NIL;
    ListCell *cell;
    foreach (cell, make_ands_implicit(condition)) {
        auto *clause = static_cast<Node *>(copyObjectImpl(lfirst(cell)));
        if (std::optional<Side> side = side_of(clause)) {
            ChangeVarNodes(clause, 2, 1, 0);
            all.filters_[*side] = lappend(all.filters_[*side], clause);
            continue;
        }
        if (std::optional<Equation> equation = as_equation(clause))
            all.equations_.push(*equation);
        else
            rest = lappend(rest, clause);
    }
    if (all.equations_.empty())
        return std::nullopt;
    if (rest == NIL)
        return all;
    // The rest is tested on every pair that the equalities allow. With a key among them, those are few.
    if (!all.covers_key(join.a, side_a) && !all.covers_key(join.b, side_b))
        return std::nullopt;
    all.prepare_rest(rest);
    return all;
}

bool Equations::covers_key(const Table &table, Side side) const {
    return table.stored_key && std::ranges::all_of(table.key().trees(table.history.relid), [&](Node *part) {
               return std::ranges::any_of(equations_, [&](const Equation &equation) {
                   return equal(part, strip_implicit_coercions(equation.operands[side]));
               });
           });
}

// Each column in the clauses is made to read rest_row_.
void Equations::prepare_rest(List *clauses) {
    List *uses = pull_var_clause(reinterpret_cast<Node *>(clauses), 0);
    std::array<pg::Vec<Var *>, 2> by_side;
    ListCell *cell;
    foreach (cell, uses)
        by_side[lfirst_node(Var, cell)->varno == 1 ? side_a : side_b].push(lfirst_node(Var, cell));
    pg::Columns columns;
    for (Side side : {side_a, side_b})
        for (Var *use : by_side[side]) {
            columns.push({"operand", use->vartype, use->vartypmod, use->varcollid});
            rest_columns_[side] = lappend(rest_columns_[side], makeVar(1, use->varattno, use->vartype,
                                                                       use->vartypmod, use->varcollid, 0));
            use->varno = 1;
            use->varattno = columns.size();
        }
    rest_row_ = pg::make_virtual_slot(pg::descriptor_of(columns));
    rest_ = pg::Evaluator(make_ands_explicit(clauses));
}

pg::Cursor Equations::read(const Table &target, Side side) const {
    List *trees = list_make1(make_ands_explicit(filters_[side]));
    pg::Strings outputs;
    for (const Equation &equation : equations_) {
        trees = lappend(trees, equation.operands[side]);
        outputs.push(psprintf(side == side_a ? "CASE WHEN $1 THEN $%d END" : "$%d", list_length(trees)));
    }
    ListCell *cell;
    foreach (cell, rest_columns_[side]) {
        trees = lappend(trees, lfirst(cell));
        outputs.push(psprintf("$%d", list_length(trees)));
    }
    return target.read(psprintf("%s %s", side_sql(target, pg::join(outputs)), side == side_b ? "AND $1" : ""),
                       trees);
}

std::optional<uint32> Equations::hash(const TupleTableSlot *row, Side side) const {
    uint32 combined = 0;
    for (int i = 0; i < equations_.size(); i++) {
        NullableDatum operand = pg::get(row, JoinVersion::width + i);
        if (operand.isnull)
            return std::nullopt;
        Equation &equation = equations_[i];
        combined = hash_combine(combined, DatumGetUInt32(FunctionCall1Coll(
                                              &equation.hashes[side], equation.collation, operand.value)));
    }
    return combined;
}

bool Equations::hold(const TupleTableSlot *a, pg::Values b_operands) const {
    for (int i = 0; i < equations_.size(); i++) {
        Equation &equation = equations_[i];
        Datum left = pg::get(a, JoinVersion::width + i).value;
        Datum right = b_operands[i].value;
        if (!equation.a_is_left)
            std::swap(left, right);
        if (!DatumGetBool(FunctionCall2Coll(&equation.equal, equation.collation, left, right)))
            return false;
    }
    if (!rest_row_)
        return true;
    const pg::Values row(rest_row_);
    const int from_a = list_length(rest_columns_[side_a]);
    row.assign(pg::Values(a).from(JoinVersion::width + equations_.size()), from_a);
    row.from(from_a).assign(b_operands.from(equations_.size()), list_length(rest_columns_[side_b]));
    return pg::is_true(rest_(rest_row_));
}

} // namespace scd2::lookup
