#include "table/immutable_concat.h"

#include "pg/compat.h"
#include "pg/evaluate.h"

extern "C" {
#include "catalog/pg_collation.h"
#include "common/string.h"
#include "nodes/makefuncs.h"
#include "parser/parse_collate.h"
#include "utils/fmgroids.h"
}

namespace scd2::table {
namespace {

// concat() prints its arguments. A cast gives another text for some types, such as boolean and char(n).
bool casts_as_it_prints(Node *argument) {
    constexpr std::array<Oid, 7> types{INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID, UUIDOID, VARCHAROID};
    return std::ranges::find(types, getBaseType(exprType(argument))) != types.end();
}

Expr *text_constant(const char *text) {
    return &makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(text), false, false)->xpr;
}

// Null unless it is a string constant.
const char *string_in(Node *node) {
    if (!IsA(node, Const) || castNode(Const, node)->constisnull)
        return nullptr;
    const Const *constant = castNode(Const, node);
    return constant->consttype == UNKNOWNOID ? DatumGetCString(constant->constvalue)
           : constant->consttype == TEXTOID  ? TextDatumGetCString(constant->constvalue)
                                             : nullptr;
}

Expr *joined(Expr *left, Expr *right) {
    constexpr Oid text_concatenation = 654;
    if (!left)
        return right;
    Expr *both = make_opclause(text_concatenation, TEXTOID, false, left, right, InvalidOid, InvalidOid);
    castNode(OpExpr, both)->opfuncid = F_TEXTCAT;
    return both;
}

Expr *or_empty(Expr *text) {
    if (IsA(text, Const))
        return text;
    CoalesceExpr *choice = makeNode(CoalesceExpr);
    choice->coalescetype = TEXTOID;
    choice->args = lappend(lappend(NIL, text), text_constant(""));
    choice->location = -1;
    return &choice->xpr;
}

// With a separator, each argument that is not NULL gets one before it, and the first is cut off.
Expr *replacement_for(const FuncExpr *call) {
    const bool separates = call->funcid == F_CONCAT_WS;
    const char *separator = separates ? string_in(static_cast<Node *>(linitial(call->args))) : nullptr;
    if (separates && (!separator || !pg_is_ascii(separator)))
        return nullptr;
    Expr *all = nullptr;
    for (int i = separates; i < list_length(call->args); i++) {
        auto *argument = static_cast<Node *>(list_nth(call->args, i));
        const char *constant = string_in(argument);
        if (!constant && (IsA(argument, Const) || !casts_as_it_prints(argument)))
            return nullptr;
        Expr *text =
            constant ? text_constant(constant) : pg::cast(reinterpret_cast<Expr *>(argument), TEXTOID);
        all = joined(all, or_empty(joined(separates ? text_constant(separator) : nullptr, text)));
    }
    if (!separates || !all)
        return all;
    Const *start =
        makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(strlen(separator) + 1), false, true);
    return &makeFuncExpr(F_SUBSTR_TEXT_INT4, TEXTOID, lappend(lappend(NIL, all), start), InvalidOid,
                         InvalidOid, COERCE_EXPLICIT_CALL)
                ->xpr;
}

Node *replace_calls(Node *node, void *) {
    node = pg::mutate_expression(node, replace_calls, nullptr);
    if (!node || !IsA(node, FuncExpr))
        return node;
    const FuncExpr *call = castNode(FuncExpr, node);
    const bool concatenates =
        (call->funcid == F_CONCAT || call->funcid == F_CONCAT_WS) && !call->funcvariadic;
    Expr *replacement = concatenates ? replacement_for(call) : nullptr;
    return replacement ? reinterpret_cast<Node *>(replacement) : node;
}

} // namespace

Expr *with_immutable_concat(Expr *tree) {
    auto *original = reinterpret_cast<Node *>(tree);
    Node *replaced = replace_calls(original, nullptr);
    if (equal(replaced, original))
        return tree;
    assign_expr_collations(make_parsestate(nullptr), replaced);
    return exprCollation(replaced) == exprCollation(original) ? reinterpret_cast<Expr *>(replaced) : tree;
}

} // namespace scd2::table
