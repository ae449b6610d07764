#include "snapshot/source.h"

#include "pg/compat.h"
#include "pg/spi.h"
#include "pg/time.h"
#include "runlog/origin.h"
#include "table/cluster.h"
#include "table/evolve.h"

extern "C" {
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/syscache.h"
}

namespace scd2::snapshot {
namespace {

constexpr int max_order_by = 16;

Oid lock_relation(const RangeVar *name, const char *text) {
    Oid relid = RangeVarGetRelid(name, AccessShareLock, true);
    if (OidIsValid(relid))
        return relid;
    const char *dot = strrchr(text, '.');
    RangeVar *as_typed = makeRangeVar(name->schemaname, pstrdup(pg::trim(dot ? dot + 1 : text)), -1);
    bool needs_quotes = OidIsValid(RangeVarGetRelid(as_typed, NoLock, true));
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
            errmsg("source relation %s does not exist",
                   quote_qualified_identifier(name->schemaname, name->relname)),
            needs_quotes ? errhint("A name with capitals needs double quotes: %s.",
                                   quote_qualified_identifier(name->schemaname, as_typed->relname))
                         : errhint("Qualify its name, or check search_path."));
}

void check_columns(const pg::Columns &columns) {
    if (columns.size() > table::max_source_columns)
        ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
                errmsg("the source has %d columns, and the limit is %d", columns.size(),
                       table::max_source_columns),
                errhint("Select fewer columns, or pack some into one jsonb value."));
    for (int i = 0; i < columns.size(); i++) {
        const pg::Column &column = columns[i];
        if (pg::find_column(columns, column.name) != i)
            ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
                    errmsg("the source has two columns named \"%s\"", column.name),
                    errhint("Give each column a name of its own with AS."));
        if (get_typtype(column.type) == TYPTYPE_PSEUDO)
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("source column \"%s\" is of type %s, which no table can store", column.name,
                           format_type_be(column.type)),
                    errhint("Cast it, or wrap it in to_jsonb()."));
    }
}

// An alias hides what the column is called.
int64 origin_of(Oid relid, AttrNumber column, const char *name) {
    return pg::same(get_attname(relid, column, true), name) ? runlog::column_origin(relid, column) : 0;
}

Selected add_output(Source &source, const pg::Expression &expression, const char *text) {
    pg::Column column{pg::trim(text), getBaseType(expression.type()), -1,
                      exprCollation(reinterpret_cast<Node *>(expression.tree))};
    // An enum may be stored as text, which has another order.
    if (expression.column() >= 0 && !pg::is_enum_or_array_of_one(column.type))
        return {expression.column(), column};
    source.outputs.push(expression.sql);
    return {source.outputs.size() - 1, column};
}

Selected add_expression(Source &source, const char *text, const char *option) {
    return add_output(
        source, pg::parse_expression(text, source.columns, source.alias, option, pg::Subqueries::allowed),
        text);
}

Selected add_time(Source &source, const char *text, const char *option) {
    Selected output = add_expression(source, text, option);
    if (!pg::TimeScale::converts(output.column.type))
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("%s is of type %s, which is not a time", output.column.name,
                       format_type_be(output.column.type)),
                errhint("Convert it in an expression for %s, such as to_timestamp(ts_ms / 1000.0).", option));
    return output;
}

// The last that holds a time: tables tend to list created_at first.
const char *likely_time_column(const pg::Columns &columns) {
    const char *name = "modified_at";
    for (const pg::Column &column : columns)
        if (Oid type = getBaseType(column.type); type == TIMESTAMPTZOID || type == TIMESTAMPOID)
            name = column.name;
    return name;
}

// Under the timestamp strategy, cols is another way to give updated_at.
void add_updated_at(Source &source, const Options &options) {
    pg::Strings given;
    if (options.strategy == Strategy::timestamp && options.cols)
        given = pg::parse_list(options.cols, source.columns, "cols");
    if (options.updated_at)
        given.push(options.updated_at);
    if (given.empty() && options.strategy == Strategy::timestamp) {
        if (pg::find_column(source.columns, "updated_at") < 0)
            ereport(
                ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                errmsg("the source has no column \"updated_at\" for the timestamp strategy"),
                errhint("Name its updated-at column in cols, such as cols => %s, or use the check strategy.",
                        quote_literal_cstr(likely_time_column(source.columns))));
        given.push("updated_at");
    }
    if (given.empty())
        return;

    auto tree_of = [&](const char *text) {
        return pg::parse_expression(text, source.columns, source.alias, "updated_at", pg::Subqueries::allowed)
            .tree;
    };
    for (int i = 1; i < given.size(); i++)
        if (!equal(tree_of(given[0]), tree_of(given[i])))
            refuse_option(
                psprintf("the timestamp strategy takes one updated-at column, not %s",
                         pg::join(given, " and ")),
                "Name it once, in cols or in updated_at. For the later of two, use greatest(a, b).");
    source.updated_at = add_time(source, given[0], "updated_at");
}

void add_order_by(Source &source, const char *list) {
    for (const char *entry : pg::parse_list(list, source.columns, "order_by")) {
        const pg::Column &column = source.order_by.push(add_expression(source, entry, "order_by")).column;
        if (!OidIsValid(lookup_type_cache(column.type, TYPECACHE_LT_OPR)->lt_opr))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("order_by %s is of type %s, which has no order", column.name,
                           format_type_be(column.type)),
                    errhint("Convert it in an expression."));
    }
    if (source.order_by.size() > max_order_by)
        refuse_option(psprintf("order_by can have at most %d entries", max_order_by), "Use a log position.");
}

// Returns the query for all of its columns.
pg::Select describe(const char *text, Source &source) {
    Oid &relid = source.relid;
    pg::Subquery query{};
    if (RangeVar *name = pg::parse_relation_name(text, "source")) {
        relid = lock_relation(name, text);
        source.from_sql = pg::relation_sql(relid);
        source.alias = name->relname;
    } else {
        query = pg::parse_query(text, "source");
        source.from_sql = query.sql;
        source.alias = "source";
    }

    source.outputs = {"*"};
    const pg::Select everything(source.query_sql());
    source.columns = pg::columns_of(everything.columns());
    for (int i = 0; i < source.columns.size(); i++) {
        const char *name = source.columns[i].name;
        const TargetEntry *output = query.tree ? get_tle_by_resno(query.tree->targetList, i + 1) : nullptr;
        source.origins.push(output ? origin_of(output->resorigtbl, output->resorigcol, name)
                                   : origin_of(relid, get_attnum(relid, name), name));
    }
    return everything;
}

// The column that holds it, alone or in an expression, is not stored.
void add_extracted_at(Source &source, const char *text) {
    const pg::Vec<int> used =
        pg::parse_expression(text, source.columns, source.alias, "extracted_at", pg::Subqueries::allowed)
            .columns_used();
    Selected &time = source.extracted_at.emplace(add_time(source, text, "extracted_at"));
    if (used.size() != 1)
        return;
    const char *sql = source.outputs[time.position];
    auto remove = [&](auto &list) {
        std::rotate(&list[used[0]], &list[used[0]] + 1, list.end());
        list.pop();
    };
    remove(source.columns);
    remove(source.origins);
    remove(source.outputs);
    time.position = source.columns.size();
    if (source.outputs.size() == time.position)
        source.outputs.push(sql);
}

void exclude_columns(Source &source, const char *list) {
    source.excluded = parse_excluded(list, source.columns);
    const pg::Columns columns = std::exchange(source.columns, {});
    const pg::Vec<int64> origins = std::exchange(source.origins, {});
    for (int i = 0; i < columns.size(); i++)
        if (!pg::contains(source.excluded, columns[i].name)) {
            source.columns.push(columns[i]);
            source.origins.push(origins[i]);
        }
}

} // namespace

const char *Source::query_sql() const {
    return table::cluster().callers_sql(
        psprintf("SELECT %s FROM %s AS %s", pg::join(outputs), from_sql, quote_identifier(alias)));
}

Oid Source::time_type() const {
    bool zoneless =
        updated_at && (updated_at->column.type == TIMESTAMPOID || updated_at->column.type == DATEOID);
    return zoneless ? TIMESTAMPOID : TIMESTAMPTZOID;
}

Source open_whole_source(const char *text) {
    Source source{};
    describe(text, source);
    return source;
}

pg::Strings parse_excluded(const char *list, const pg::Columns &columns) {
    return pg::parse_list(list, columns, "exclude_cols").map([&](const char *entry) -> const char * {
        if (pg::find_column(columns, entry) >= 0)
            return entry;
        const RangeVar *name = pg::parse_relation_name(entry, "exclude_cols");
        return name && !name->schemaname ? name->relname : entry;
    });
}

const char *primary_key_of(Oid relid) {
    Oid constraint = InvalidOid;
    if (OidIsValid(relid))
        get_primary_key_attnos(relid, true, &constraint);
    if (!OidIsValid(constraint))
        return nullptr;
    HeapTuple row = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(get_constraint_index(constraint)));
    if (!row)
        return nullptr;
    const auto *index = reinterpret_cast<Form_pg_index>(GETSTRUCT(row));
    pg::Strings names;
    for (AttrNumber column : std::span(index->indkey.values, index->indnkeyatts))
        names.push(quote_identifier(get_attname(relid, column, false)));
    ReleaseSysCache(row);
    return pg::join(names);
}

Source open_source(const Options &options) {
    Source source{};
    pg::Select select = describe(options.source, source);
    const pg::Columns all = source.columns;
    if (options.exclude_cols) {
        exclude_columns(source, options.exclude_cols);
        // An excluded column needs no rights.
        source.outputs = pg::names_of(source.columns).map(quote_identifier);
        select = pg::Select(source.query_sql());
    }
    PlannedStmt *plan = select.plan();
    // Before any message can name a column.
    pg::check_rights_to_run(plan);
    source.relations = plan->relationOids;
    for (const char *name : source.excluded)
        if (pg::find_column(all, name) < 0)
            pg::refuse_unknown_column(all, name, "exclude_cols");
    check_columns(source.columns);
    source.outputs = pg::names_of(source.columns).map(quote_identifier);

    if (options.extracted_at)
        add_extracted_at(source, options.extracted_at);
    add_updated_at(source, options);
    if (options.deleted_when)
        source.deleted_when = add_output(
            source, pg::parse_predicate(options.deleted_when, source.columns, source.alias, "deleted_when"),
            options.deleted_when);
    if (options.first_valid_from)
        source.first_valid_from =
            add_time(source, pg::quote_if_time(options.first_valid_from, source.columns), "first_valid_from");
    if (options.order_by)
        add_order_by(source, options.order_by);
    return source;
}

} // namespace scd2::snapshot
