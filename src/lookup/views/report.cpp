// The original's query is printed with every name qualified, and each relation in that text is replaced:
//
//     SELECT ... FROM shop.orders o
//     SELECT ... FROM (SELECT id, status::shop.status AS status FROM past.orders) o
#include "lookup/views/report.h"

#include "pg/compat.h"
#include "table/views/reshape.h"

extern "C" {
#include "access/relation.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_oper.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
}

namespace scd2::lookup {
namespace {

// The one entry in the query's FROM for the table that has this constraint, or 0.
int entry_with_constraint(const Query *query, Oid constraint) {
    const Oid relid = GetSysCacheOid1(CONSTROID, Anum_pg_constraint_conrelid, ObjectIdGetDatum(constraint));
    pg::Vec<int> entries;
    for (int number = 1; number <= list_length(query->rtable); number++)
        if (rt_fetch(number, query->rtable)->relid == relid)
            entries.push(number);
    return entries.size() == 1 ? entries[0] : 0;
}

// A query that groups by a table's primary key may use its other columns. A view has no primary key, so over
// one they must be in GROUP BY too.
void group_by_dependent_columns(Query *query) {
    pg::Vec<int> entries;
    ListCell *cell;
    foreach (cell, query->groupingSets == NIL ? query->constraintDeps : NIL)
        entries.push(entry_with_constraint(query, lfirst_oid(cell)));
    if (entries.empty())
        return;
    auto *outputs = reinterpret_cast<Node *>(list_make2(query->targetList, query->havingQual));
    foreach (cell, pull_var_clause(outputs, PVC_INCLUDE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS)) {
        auto *column = static_cast<Var *>(lfirst(cell));
        if (!IsA(column, Var) || !entries.contains(column->varno))
            continue;
        TargetEntry *hidden =
            makeTargetEntry(&column->xpr, list_length(query->targetList) + 1, nullptr, true);
        query->targetList = lappend(query->targetList, hidden);
        SortGroupClause *clause = makeNode(SortGroupClause);
        clause->tleSortGroupRef = assignSortGroupRef(hidden, query->targetList);
        query->groupClause = lappend(query->groupClause, clause);
    }
}

// Reading a constant of another type can run a domain's check.
bool is_read_by_server_alone(Oid type) {
    const Oid element = get_element_type(type);
    const char kind = get_typtype(OidIsValid(element) ? element : type);
    return type < FirstNormalObjectId || kind == TYPTYPE_BASE || kind == TYPTYPE_ENUM;
}

// One walk over the original's query, which prepares it for printing and notes what it finds.
struct Review {
    bool by_another_role;
    pg::Strings caveats;

    void note(const char *caveat) {
        if (!pg::contains(caveats, caveat))
            caveats.push(caveat);
    }

    void note_clock() { note("it reads the clock, which scd2.as_of does not set back"); }

    static bool check_function(Oid function, void *self) {
        auto *review = static_cast<Review *>(self);
        if (function == F_NOW || function == F_STATEMENT_TIMESTAMP || function == F_CLOCK_TIMESTAMP ||
            function == F_TRANSACTION_TIMESTAMP || function == F_AGE_TIMESTAMP ||
            function == F_AGE_TIMESTAMPTZ)
            review->note_clock();
        else if (function >= FirstNormalObjectId && func_volatile(function) != PROVOLATILE_IMMUTABLE)
            review->note(psprintf("it calls %s(), which may read today's rows", get_func_name(function)));
        return false;
    }

    static bool visit(Node *node, void *self) {
        auto *review = static_cast<Review *>(self);
        if (!node)
            return false;
        if (IsA(node, Query)) {
            group_by_dependent_columns(castNode(Query, node));
            return pg::walk_query(castNode(Query, node), visit, self);
        }
        if (IsA(node, Const) && review->by_another_role && !castNode(Const, node)->constisnull &&
            !is_read_by_server_alone(exprType(node)))
            ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                    errmsg("it belongs to another role, and reading its constant of type %s could run that "
                           "role's code",
                           format_type_be(exprType(node))));
        if (IsA(node, SQLValueFunction) && exprType(node) != NAMEOID)
            review->note_clock();
        check_functions_in_node(node, check_function, self);
        return pg::walk_expression(node, visit, self);
    }
};

// Names without a schema are those of the catalogs, and of the query's own WITH.
bool collect_relations(Node *node, void *found) {
    if (!node)
        return false;
    if (IsA(node, RangeVar) && castNode(RangeVar, node)->schemaname)
        static_cast<pg::Vec<RangeVar *> *>(found)->push(castNode(RangeVar, node));
    return raw_expression_tree_walker(node, pg::as_walker(collect_relations), found);
}

// The relation's columns that its past has, in the relation's order and with its enums.
const char *replacement_sql(const RangeVar *name, PastOf past_of) {
    const Oid relid = RangeVarGetRelid(name, AccessShareLock, false);
    const Oid past = past_of(relid);
    const pg::Columns stored = table::view_columns(past);
    pg::Strings columns;
    for (const pg::Column &column : table::view_columns(relid)) {
        const char *sql = quote_identifier(column.name);
        if (pg::find_column(stored, column.name) >= 0)
            columns.push(pg::is_enum_or_array_of_one(column.type)
                             ? psprintf("%s::%s AS %s", sql, pg::type_sql(getBaseType(column.type)), sql)
                             : sql);
        else if (name->alias && name->alias->colnames != NIL)
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                    errmsg("column %s of %s has no history", sql, pg::relation_sql(relid)));
    }
    return psprintf("(SELECT %s FROM %s) %s", pg::join(columns), pg::relation_sql(past),
                    name->alias ? "" : quote_identifier(name->relname));
}

const char *with_relations_replaced(const char *sql, PastOf past_of) {
    pg::Vec<RangeVar *> names;
    collect_relations(linitial_node(RawStmt, raw_parser(sql, RAW_PARSE_DEFAULT))->stmt, &names);
    std::ranges::sort(names, {}, &RangeVar::location);
    pg::Strings pieces;
    const char *rest = sql;
    for (const RangeVar *name : names) {
        pieces.push(pnstrdup(rest, sql + name->location - rest));
        pieces.push(replacement_sql(name, past_of));
        rest = sql + name->location + strlen(quote_qualified_identifier(name->schemaname, name->relname));
    }
    pieces.push(rest);
    return pg::join(pieces, "");
}

} // namespace

Report report_of(Oid original, PastOf past_of) {
    const pg::Strings names = pg::names_of(table::view_columns(original)).map(quote_identifier);
    Query *query = table::stored_query(original);
    Review review{table::owner_of(original) != GetUserId(), {}};
    Review::visit(reinterpret_cast<Node *>(query), &review);

    const char *sql = psprintf("SELECT * FROM (%s) AS original %s",
                               with_relations_replaced(pg_get_querydef(query, false), past_of),
                               names.empty() ? "" : psprintf("(%s)", pg::join(names)));

    // Another role's text must not read with this one's rights, so such a report reads with its reader's.
    table::ViewDefinition definition{table::ViewKind::report, sql, false, review.by_another_role};
    if (get_rel_relkind(original) == RELKIND_VIEW)
        definition = table::with_options_of(original, definition);
    // The comment makes a change of options a change of definition.
    definition.sql =
        psprintf("/* %d %d */ %s", definition.security_barrier, definition.security_invoker, definition.sql);
    return {definition, review.caveats};
}

} // namespace scd2::lookup
