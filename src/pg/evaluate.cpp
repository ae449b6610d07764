#include "pg/evaluate.h"

extern "C" {
#include "access/nbtree.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/datum.h"
}

namespace scd2::pg {

Evaluator::Evaluator(Expr *expression)
    : state_(ExecInitExpr(expression_planner(expression), nullptr)), context_(CreateStandaloneExprContext()) {
}

Expr *cast(Expr *expression, Oid type, int32 typmod) {
    auto *node = reinterpret_cast<Node *>(expression);
    Node *result = coerce_to_target_type(nullptr, node, exprType(node), type, typmod, COERCION_EXPLICIT,
                                         COERCE_EXPLICIT_CAST, -1);
    if (!result)
        elog(ERROR, "cannot cast type %s to %s", format_type_be(exprType(node)), format_type_be(type));
    assign_expr_collations(nullptr, result);
    return reinterpret_cast<Expr *>(result);
}

Expr *cast_through_text(Expr *expression, Oid type) {
    CoerceViaIO *conversion = makeNode(CoerceViaIO);
    conversion->arg = expression;
    conversion->resulttype = type;
    conversion->resultcollid = get_typcollation(type);
    conversion->location = -1;
    return &conversion->xpr;
}

Cast::Cast(const Column &from, Oid type, int32 typmod) : input_(make_virtual_slot(descriptor_of({from}))) {
    Expr *value = &makeVar(1, 1, from.type, from.typmod, from.collation, 0)->xpr;
    const bool by_label = is_enum_or_array_of_one(from.type) || is_enum_or_array_of_one(type);
    evaluator_ =
        Evaluator(cast(by_label ? cast_through_text(value, getBaseType(type)) : value, type, typmod));
}

Equality::Equality(const Column &column)
    : type_(lookup_type_cache(getBaseType(column.type), TYPECACHE_EQ_OPR_FINFO)),
      collation_(column.collation) {}

bool Equality::operator()(NullableDatum a, NullableDatum b) const {
    if (a.isnull || b.isnull)
        return a.isnull == b.isnull;
    if (a.value == b.value)
        return true;
    if (!OidIsValid(type_->eq_opr_finfo.fn_oid))
        return datum_image_eq(a.value, b.value, type_->typbyval, type_->typlen);
    return DatumGetBool(FunctionCall2Coll(&type_->eq_opr_finfo, collation_, a.value, b.value));
}

bool equal_means_identical(const Column &column) {
    TypeCacheEntry *type = lookup_type_cache(getBaseType(column.type), TYPECACHE_BTREE_OPFAMILY);
    // bpchar claims so, but without a length its trailing spaces are kept and ignored.
    if (!OidIsValid(type->btree_opf) || type->btree_opintype == BPCHAROID ||
        type->btree_opintype == INTERVALOID)
        return false;
    Oid check =
        get_opfamily_proc(type->btree_opf, type->btree_opintype, type->btree_opintype, BTEQUALIMAGE_PROC);
    return OidIsValid(check) && DatumGetBool(OidFunctionCall1Coll(check, column.collation,
                                                                  ObjectIdGetDatum(type->btree_opintype)));
}

} // namespace scd2::pg
