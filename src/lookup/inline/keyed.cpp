#include "lookup/inline/keyed.h"

#include "lookup/by_key.h"
#include "lookup/key_argument.h"
#include "lookup/key_sql.h"

extern "C" {
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "parser/analyze.h"
#include "parser/parser.h"
}

namespace scd2::lookup {
namespace {

bool serves_as(Oid given, Oid wanted) {
    auto is_string = [](Oid type) { return type == TEXTOID || type == VARCHAROID; };
    return given == wanted || (is_string(given) && is_string(wanted));
}

// The expression for one part within a key argument, if the planner can see it there.
Node *part_within(Node *argument, const table::Key &key, int part) {
    if (key.size() == 1)
        return argument;
    List *parts = NIL;
    if (IsA(argument, RowExpr) && castNode(RowExpr, argument)->row_typeid == RECORDOID)
        parts = castNode(RowExpr, argument)->args;
    else if (IsA(argument, ArrayExpr) && !castNode(ArrayExpr, argument)->multidims)
        parts = castNode(ArrayExpr, argument)->elements;
    return list_length(parts) == key.size() ? static_cast<Node *>(list_nth(parts, part)) : nullptr;
}

void check_part(const table::Key &key, int part, Oid type) {
    if (part < 0 || part >= key.size() || getBaseType(key.parts[part].value.type) != type)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the key has no such part"));
}

Node *simplified(const FuncExpr *call) {
    auto *table = static_cast<Const *>(linitial(call->args));
    auto *number = static_cast<Const *>(lsecond(call->args));
    if (!IsA(table, Const) || !IsA(number, Const) || table->constisnull || number->constisnull)
        return nullptr;
    const table::Key &key = Table::of_table(DatumGetObjectId(table->constvalue)).key();
    const int part = DatumGetInt32(number->constvalue);
    check_part(key, part, call->funcresulttype);
    Node *value = part_within(static_cast<Node *>(lthird(call->args)), key, part);
    if (!value || !serves_as(exprType(value), call->funcresulttype))
        return nullptr;
    return applyRelabelType(value, call->funcresulttype, -1, call->funccollid, COERCE_IMPLICIT_CAST, -1,
                            false);
}

} // namespace

// No one condition reaches the index both for a part that is NULL and for one that is not. So a key with a
// NULL part matches nothing in the first branch, and goes to a function in the second.
Query *keyed_version_query(const Table &target, const pg::Vec<Oid> &types) {
    const table::Key &key = target.key();
    List *trees = key_trees(target);
    pg::Strings parameters;
    for (Oid type : types) {
        trees = lappend(trees, pg::parameter(parameters.size(), type));
        parameters.push(psprintf("$%d", list_length(trees)));
    }

    const pg::Strings stored = key_sql(target);
    pg::Strings matches;
    pg::Strings nulls;
    for (int i = 0; i < key.size(); i++) {
        const char *given =
            psprintf("%s.scd2_given_part('%u', %d, %s, NULL::%s)", target.extension, target.history.relid, i,
                     parameters[2], pg::type_sql(getBaseType(key.parts[i].value.type)));
        matches.push(key.equal_sql(i, stored[i], given));
        nulls.push(psprintf("%s IS NOT DISTINCT FROM NULL", given));
    }
    const char *sql = version_at_sql(target, "t.*", pg::join(matches, " AND "), parameters[1]);
    // A lone value that is NULL finds nothing, as in scd2_lookup().
    if (key.size() > 1 || !serves_as(types[2], getBaseType(key.parts[0].value.type)))
        sql = psprintf(
            "(%s) UNION ALL SELECT (r).* FROM (SELECT %s.scd2_version_rows(%s) AS r WHERE %s) AS rows", sql,
            target.extension, pg::join(parameters), pg::join(nulls, " OR "));
    return parse_analyze_withcb(linitial_node(RawStmt, raw_parser(sql, RAW_PARSE_DEFAULT)), sql,
                                pg::substitute_trees, trees, nullptr);
}

// One part of a key argument, in the part's type. NULL if no row can have that key.
SQL_FUNCTION(scd2_given_part) {
    if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
        PG_RETURN_NULL();
    FmgrInfo *function = fcinfo->flinfo;
    const auto *target = static_cast<const Table *>(function->fn_extra);
    if (!target || !target->is_current || target->history.relid != PG_GETARG_OID(0)) {
        function->fn_extra = &Table::of_table(PG_GETARG_OID(0));
        target = static_cast<const Table *>(function->fn_extra);
    }
    const int part = PG_GETARG_INT32(1);
    check_part(target->key(), part, get_fn_expr_rettype(function));
    const auto values = read_key(*target, PG_GETARG_DATUM(2), get_fn_expr_argtype(function, 2));
    if (!values || (*values)[part].null)
        PG_RETURN_NULL();
    return (*values)[part].value;
}

// Removes the call where the argument already has the part in its type.
SQL_FUNCTION(scd2_given_part_support) {
    auto *request = reinterpret_cast<Node *>(PG_GETARG_POINTER(0));
    PG_RETURN_POINTER(IsA(request, SupportRequestSimplify)
                          ? simplified(castNode(SupportRequestSimplify, request)->fcall)
                          : nullptr);
}

} // namespace scd2::lookup
