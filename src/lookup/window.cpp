#include "lookup/window.h"

#include "lookup/period.h"

namespace scd2::lookup {

using table::Meta;

Window::Window(const Source &source, const char *since, const char *until, Brief brief)
    : source_(source), brief_(brief), has_since_(since),
      since_(since ? source.scale().parse(since, "since") : DT_NOBEGIN),
      until_(until ? source.scale().parse(until, "until") : DT_NOEND) {
    check_period(source.scale(), since_, until_);
}

const char *Window::selected_sql() const {
    const char *selected =
        pg::fill(brief_ == Brief::selected ? "{starts} OR {ends}"
                                           : "{starts} AND NOT {ends} OR {ends} AND NOT {starts}",
                 {{"starts", contains_sql(Meta::valid_from)},
                  {"ends", psprintf("(%s AND NOT %s)", contains_sql(Meta::valid_to), is_open_sql(source_))}});
    // The first test follows from the second, but dismisses most versions with fewer comparisons.
    return psprintf("%s AND (%s)", overlapping_sql(), selected);
}

const char *Window::spanning_sql() const {
    return period_sql(since_, until_);
}

// IS TRUE keeps the planner from reading half the table through the key's index.
const char *Window::period_sql(Timestamp starts_by, Timestamp ends_after) const {
    return pg::fill("({start} OPERATOR(pg_catalog.<=) {starts_by}) IS TRUE AND {not_ended}",
                    {{"start", source_.history.meta_sql(Meta::valid_from, "t")},
                     {"starts_by", bound_sql(starts_by, Meta::valid_from)},
                     {"not_ended", ends_after_sql(source_, bound_sql(ends_after, Meta::valid_to))}});
}

const char *Window::bound_sql(Timestamp time, Meta column) const {
    return comparable_sql(source_, source_.scale().sql(time), column);
}

const char *Window::contains_sql(Meta column) const {
    return pg::fill(
        "({time} OPERATOR(pg_catalog.{after}) {since} AND {time} OPERATOR(pg_catalog.<=) {until})",
        {{"time", source_.history.meta_sql(column, "t")},
         {"after", has_since_ ? ">" : ">="},
         {"since", bound_sql(since_, column)},
         {"until", bound_sql(until_, column)}});
}

} // namespace scd2::lookup
