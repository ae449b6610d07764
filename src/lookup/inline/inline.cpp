#include "lookup/inline/inline.h"

#include "lookup/inline/keyed.h"
#include "lookup/stale.h"
#include "lookup/validity.h"
#include "table/cluster.h"
#include "table/extension.h"

extern "C" {
#include "catalog/objectaddress.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "utils/acl.h"
}

namespace scd2::lookup {
namespace {

// A placeholder is this comment, then SELECT of the function's parameters. The first one's alias says what to
// put in its place: "versions" or "version" for a query on the table, or else the name of the C function to
// call.
constexpr std::string_view placeholder_mark = "/* scd2 replaces this */";

post_parse_analyze_hook_type next_hook = nullptr;

// The types of the placeholder's parameters, or none for any other query.
pg::Vec<Oid> placeholder_types(const Query *query) {
    pg::Vec<Oid> types;
    ListCell *cell;
    foreach (cell, query->targetList) {
        Expr *output = lfirst_node(TargetEntry, cell)->expr;
        if (lfirst_node(TargetEntry, cell)->resjunk || !IsA(output, Param) ||
            castNode(Param, output)->paramid != types.size() + 1)
            return {};
        types.push(castNode(Param, output)->paramtype);
    }
    return types;
}

const char *condition_sql(const Table &target, int times) {
    switch (times) {
    case 0:
        return psprintf("%s AND %s", is_open_sql(target), is_live_sql(target));
    case 1:
        return is_valid_at_sql(target, "$2");
    default:
        return is_valid_during_sql(target, "$2", "$3");
    }
}

// The server asks for the right to every column that the query names, also those that the caller leaves out.
// So a column that is off limits becomes an error, which the planner drops unless the caller uses it.
const char *readable_columns_sql(const Table &target) {
    Oid relid = target.history.relid;
    return pg::join(target.history.all_columns.map([&](const pg::Column &column) {
        if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
            pg_attribute_aclcheck(relid, get_attnum(relid, column.name), GetUserId(), ACL_SELECT) ==
                ACLCHECK_OK)
            return pg::column_sql("t", column.name);
        return pg::fill("{extension}.scd2_denied(NULL::{type}, {table})",
                        {{"extension", target.extension},
                         {"type", pg::type_sql(column.type)},
                         {"table", psprintf("'%u'", relid)}});
    }));
}

Query *analyze(const char *sql, const pg::Vec<Oid> &types) {
    return parse_analyze_fixedparams(linitial_node(RawStmt, raw_parser(sql, RAW_PARSE_DEFAULT)), sql,
                                     types.begin(), types.size(), nullptr);
}

Query *select_versions(const Table &target, const pg::Vec<Oid> &types, const char *columns,
                       const char *check = nullptr) {
    Query *query = analyze(pg::fill("SELECT {columns} FROM {table} AS t WHERE {condition} AND {check}",
                                    {{"columns", columns},
                                     {"table", target.history.sql},
                                     {"check", check ? check : "true"},
                                     {"condition", condition_sql(target, types.size() - 1)}}),
                           types);
    // The columns depend on the role, and this flag makes a cached plan depend on it too.
    query->hasRowSecurity = true;
    return query;
}

Query *plan_again(const Table &target, const pg::Vec<Oid> &types) {
    constexpr std::array times{"", "$2", "$2, $3"};
    return analyze(
        pg::fill("SELECT * FROM {extension}.scd2_plan_again($1, VARIADIC ARRAY[{times}]::{time}[])",
                 {{"extension", target.extension},
                  {"time", pg::type_sql(target.time_type)},
                  {"times", times[types.size() - 1]}}),
        types);
}

// The parameters are the table and up to two times.
Query *versions_query(const pg::Vec<Oid> &types) {
    Table &target = Table::of_row_type(types[0]);
    if (types.size() > 3 ||
        !std::all_of(types.begin() + 1, types.end(), [&](Oid type) { return type == target.time_type; }))
        elog(ERROR, "unexpected parameters in a placeholder");
    if (target.history.distribution && !table::cluster().sees_inlined_lookup())
        return plan_again(target, types);
    const char *check = snapshot_check_sql(target);
    if (check || target.history.distribution ||
        pg_class_aclcheck(target.history.relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
        return select_versions(target, types, readable_columns_sql(target), check);

    Query *&kept = target.inlined[types.size() - 1];
    if (kept)
        return static_cast<Query *>(copyObjectImpl(kept));
    Query *query = select_versions(target, types, "t.*");
    MemoryContext outer = MemoryContextSwitchTo(target.context);
    kept = static_cast<Query *>(copyObjectImpl(query));
    MemoryContextSwitchTo(outer);
    return query;
}

Query *call_query(const char *function, const pg::Vec<Oid> &types) {
    table::Extension::current();
    return analyze(psprintf("SELECT (r).* FROM (SELECT %s($1, $2%s) AS r) AS rows",
                            quote_qualified_identifier(table::internal_schema, function),
                            types.size() > 2 ? ", $3" : ""),
                   types);
}

// The parameters are the table, a time and a key.
Query *version_query(const pg::Vec<Oid> &types) {
    const Table &target = Table::of_row_type(types[0]);
    if (types.size() != 3 || types[1] != target.time_type)
        elog(ERROR, "unexpected parameters in a placeholder");
    return target.history.distribution || snapshot_check_sql(target) ? call_query("scd2_version_rows", types)
                                                                     : keyed_version_query(target, types);
}

void replace_placeholder(Query *query) {
    pg::Vec<Oid> types = placeholder_types(query);
    if (query->commandType != CMD_SELECT || types.empty())
        return;
    const char *alias = linitial_node(TargetEntry, query->targetList)->resname;
    Query *real = pg::same(alias, "versions")  ? versions_query(types)
                  : pg::same(alias, "version") ? version_query(types)
                                               : call_query(alias, types);
    // Other hooks take these to describe the placeholder's text.
    real->queryId = query->queryId;
    real->stmt_location = query->stmt_location;
    real->stmt_len = query->stmt_len;
    *query = *real;
}

} // namespace

void install_inlining_hook() {
    next_hook = post_parse_analyze_hook;
    post_parse_analyze_hook = [](ParseState *state, Query *query, JumbleState *jumble) {
        if (next_hook)
            next_hook(state, query, jumble);
        const char *text = state->p_sourcetext;
        if (text && strncmp(text, placeholder_mark.data(), placeholder_mark.size()) == 0)
            replace_placeholder(query);
    };
}

// The planner calls it before it inlines a lookup, which also loads the library and so installs the hook.
SQL_FUNCTION(scd2_inline_support) {
    auto *request = reinterpret_cast<SupportRequestSimplify *>(PG_GETARG_POINTER(0));
    if (!IsA(request, SupportRequestSimplify) || !request->root || !request->root->parse)
        PG_RETURN_POINTER(nullptr);
    lock_tables_of(request->fcall);
    if (request->fcall->funcresulttype != RECORDOID)
        reconcile_columns(request->root->parse, request->fcall);
    PG_RETURN_POINTER(nullptr);
}

SQL_FUNCTION(scd2_denied) {
    const char *table = PG_ARGISNULL(1) ? nullptr : get_rel_name(PG_GETARG_OID(1));
    aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, table ? table : "?");
    PG_RETURN_NULL();
}

} // namespace scd2::lookup
