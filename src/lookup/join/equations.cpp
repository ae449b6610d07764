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

std::optional<Equations> Equations::of(Expr *condition) {
    auto *tree = reinterpret_cast<Node *>(condition);
    if (contain_subplans(tree) || contain_volatile_functions(tree))
        return std::nullopt;
    Equations all;
    ListCell *cell;
    foreach (cell, make_ands_implicit(condition)) {
        auto *clause = static_cast<Node *>(copyObjectImpl(lfirst(cell)));
        if (std::optional<Side> side = side_of(clause)) {
            ChangeVarNodes(clause, 2, 1, 0);
            all.filters_[*side] = lappend(all.filters_[*side], clause);
            continue;
        }
        std::optional<Equation> equation = as_equation(clause);
        if (!equation)
            return std::nullopt;
        all.equations_.push(*equation);
    }
    return all.size() > 0 ? std::optional(all) : std::nullopt;
}

pg::Cursor Equations::read(const Table &target, Side side) const {
    List *trees = list_make1(make_ands_explicit(filters_[side]));
    pg::Strings outputs;
    for (const Equation &equation : equations_) {
        trees = lappend(trees, equation.operands[side]);
        outputs.push(psprintf("CASE WHEN $1 THEN $%d END", list_length(trees)));
    }
    return target.read(side_sql(target, pg::join(outputs)), trees);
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

bool Equations::hold(const TupleTableSlot *a, const Datum *b_operands) const {
    for (int i = 0; i < equations_.size(); i++) {
        Equation &equation = equations_[i];
        Datum left = pg::get(a, JoinVersion::width + i).value;
        Datum right = b_operands[i];
        if (!equation.a_is_left)
            std::swap(left, right);
        if (!DatumGetBool(FunctionCall2Coll(&equation.equal, equation.collation, left, right)))
            return false;
    }
    return true;
}

} // namespace scd2::lookup
