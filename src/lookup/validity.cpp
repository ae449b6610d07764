#include "lookup/validity.h"

namespace scd2::lookup {
namespace {

using table::Meta;

Oid comparable_type(const Table &target, Meta column) {
    return target.history.column(column)->type == TIMESTAMPTZOID ? TIMESTAMPTZOID : TIMESTAMPOID;
}

const char *bound_sql(const Table &target, const char *time, Meta column, const char *otherwise) {
    return psprintf("COALESCE(%s, '%s')", comparable_sql(target, time, column), otherwise);
}

} // namespace

const char *converted_sql(const Table &target, const char *time, Oid type) {
    const table::History &history = target.history;
    // NULL stands for the session's zone, which a worker does not know.
    bool named = history.adopted || history.distribution;
    return psprintf("%s.%s(%s, %s::pg_catalog.text)", target.extension,
                    type == TIMESTAMPTZOID ? "scd2_zoned" : "scd2_zoneless", time,
                    named ? quote_literal_cstr(pg_get_timezone_name(history.adopted ? history.layout.zone
                                                                                    : session_timezone))
                          : "NULL");
}

const char *comparable_sql(const Table &target, const char *time, Meta column) {
    return converted_sql(target, time, comparable_type(target, column));
}

const char *is_live_sql(const Table &target) {
    return psprintf("NOT %s", target.history.is_tombstone_sql("t"));
}

const char *is_open_sql(const Table &target) {
    if (target.history.adopted)
        return target.history.is_open_sql("t");
    // The subquery is evaluated once, not for each row.
    return pg::fill("({end} IS NULL OR {end} OPERATOR(pg_catalog.>) "
                    "(SELECT (pg_catalog.now() OPERATOR(pg_catalog.+) interval '1 year')::{type}))",
                    {{"end", target.history.meta_sql(Meta::valid_to, "t")},
                     {"type", pg::type_sql(comparable_type(target, Meta::valid_to))}});
}

const char *ends_after_sql(const Table &target, const char *time) {
    return psprintf("(%s OPERATOR(pg_catalog.>) %s OR %s)", target.history.meta_sql(Meta::valid_to, "t"),
                    time, is_open_sql(target));
}

const char *is_valid_at_sql(const Table &target, const char *time) {
    return pg::fill("{start} OPERATOR(pg_catalog.<=) {time} AND {not_ended} AND {live}",
                    {{"start", target.history.meta_sql(Meta::valid_from, "t")},
                     {"time", comparable_sql(target, time, Meta::valid_from)},
                     {"not_ended", ends_after_sql(target, comparable_sql(target, time, Meta::valid_to))},
                     {"live", is_live_sql(target)}});
}

const char *is_valid_during_sql(const Table &target, const char *since, const char *until) {
    // dbt can leave empty periods, which hold no moment.
    const char *start = target.history.meta_sql(Meta::valid_from, "t");
    const char *ever_valid = ends_after_sql(target, comparable_sql(target, start, Meta::valid_to));
    return pg::fill(
        R"(
        {extension}.scd2_check_period({since}, {until})
        AND {start} OPERATOR(pg_catalog.<) {until} AND {not_ended} AND {ever_valid} AND {live})",
        {{"extension", target.extension},
         {"start", start},
         {"since", bound_sql(target, since, Meta::valid_from, "-infinity")},
         {"until", bound_sql(target, until, Meta::valid_from, "infinity")},
         {"not_ended", ends_after_sql(target, bound_sql(target, since, Meta::valid_to, "-infinity"))},
         {"ever_valid", ever_valid},
         {"live", is_live_sql(target)}});
}

void check_period(const pg::TimeScale &scale, Timestamp since, Timestamp until) {
    if (since > until)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("since (%s) is after until (%s)", scale.text(since), scale.text(until)),
                errhint("Give the earlier time first: since => '%s', until => '%s'.", scale.text(until),
                        scale.text(since)));
}

// Whether [since, until) holds any moment.
SQL_FUNCTION(scd2_check_period) {
    Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
    if (type != TIMESTAMPTZOID && type != TIMESTAMPOID)
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("the bounds of a period must be timestamps"));
    check_period({type, nullptr}, PG_GETARG_TIMESTAMP(0), PG_GETARG_TIMESTAMP(1));
    PG_RETURN_BOOL(PG_GETARG_TIMESTAMP(0) < PG_GETARG_TIMESTAMP(1));
}

} // namespace scd2::lookup
