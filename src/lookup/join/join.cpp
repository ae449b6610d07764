#include "lookup/join/join.h"

#include "lookup/join/equations.h"
#include "lookup/settings.h"
#include "lookup/stale.h"
#include "lookup/validity.h"
#include "pg/arguments.h"

extern "C" {
#include "optimizer/optimizer.h"
}

namespace scd2::lookup {
namespace {

pg::Expression read_condition(const char *text, const Table &a, const Table &b) {
    const char *hint = "Give one SQL condition over a and b, such as 'a.region_id = b.id'.";
    if (!text)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("condition is NULL"),
                errhint("%s", hint));
    pg::Expression condition = pg::parse_join_condition(
        text, psprintf("%s AS a, %s AS b", a.history.sql, b.history.sql), "condition", hint);
    // In the join's query, a and b have extra columns, so their whole rows would not be the tables'.
    ListCell *cell;
    foreach (cell, pull_vars_of_level(reinterpret_cast<Node *>(condition.tree), 0))
        if (lfirst_node(Var, cell)->varattno <= 0)
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid condition: %s", text),
                    errdetail("A whole row, or a system column, cannot be used here."), errhint("%s", hint));
    return condition;
}

const char *instant_sql(const Table &side, table::Meta column) {
    return converted_sql(side, side.history.meta_sql(column, "t"), TIMESTAMPTZOID);
}

Producer *start(const Join &join) {
    const std::optional<Equations> equations = Equations::of(join);
    Producer *producer = nullptr;
    if (equations && method == quickest_method)
        producer = join_by_hash(join, *equations);
    if (equations && method != plain_query && !producer)
        producer = join_by_sorting(join, *equations);
    return producer ? producer : join_by_query(join);
}

} // namespace

const char *side_sql(const Table &side, const char *more, const char *table) {
    // A period is tested after conversion, which can invert one that starts in the hour that clocks skip.
    return pg::fill(R"(
        SELECT {start} AS "scd2 start", CASE WHEN {open} THEN 'infinity' ELSE {end} END AS "scd2 end",
               {row} AS "scd2 row", {more}
        FROM {table} AS t
        WHERE {live} AND ({start} OPERATOR(pg_catalog.<) {end} OR {open} AND {start} IS NOT NULL))",
                    {{"start", instant_sql(side, table::Meta::valid_from)},
                     {"open", is_open_sql(side)},
                     {"end", instant_sql(side, table::Meta::valid_to)},
                     {"row", side.row_sql()},
                     {"more", more},
                     {"table", table ? table : side.history.sql},
                     {"live", is_live_sql(side)}});
}

SQL_FUNCTION(scd2_join_rows) {
    return stream_rows(fcinfo, [&](ResultStream &output) {
        const Table &a = Table::of_row_type(get_fn_expr_argtype(fcinfo->flinfo, 0));
        const Table &b = Table::of_row_type(get_fn_expr_argtype(fcinfo->flinfo, 1));
        output.depend_on(a.history.relid);
        output.depend_on(b.history.relid);
        Join join{a, b, read_condition(pg::Arguments(fcinfo).text(2), a, b), output};
        Producer *producer = nullptr;
        with_snapshot(a, [&] { with_snapshot(b, [&] { producer = start(join); }); });
        return producer;
    });
}

} // namespace scd2::lookup
