#include "lookup/window.h"

#include "lookup/period.h"

namespace scd2::lookup {
namespace {

using table::Meta;

const char *bound_sql(const Source &source, Timestamp time, Meta column) {
    return comparable_sql(source, source.scale().sql(time), column);
}

// IS TRUE keeps the planner from reading half the table through the key's index.
const char *period_sql(const Source &source, Timestamp starts_by, Timestamp ends_after) {
    return pg::fill("({start} OPERATOR(pg_catalog.<=) {starts_by}) IS TRUE AND {not_ended}",
                    {{"start", source.history.meta_sql(Meta::valid_from, "t")},
                     {"starts_by", bound_sql(source, starts_by, Meta::valid_from)},
                     {"not_ended", ends_after_sql(source, bound_sql(source, ends_after, Meta::valid_to))}});
}

} // namespace

Window::Window(const Source &source, const char *since, const char *until, Brief brief)
    : brief_(brief), has_since_(since), since_(since ? source.scale().parse(since, "since") : DT_NOBEGIN),
      until_(until ? source.scale().parse(until, "until") : DT_NOEND) {
    check_period(source.scale(), since_, until_);
}

const char *Window::selected_sql(const Source &source) const {
    const char *selected = pg::fill(
        brief_ == Brief::selected ? "{starts} OR {ends}"
                                  : "{starts} AND NOT {ends} OR {ends} AND NOT {starts}",
        {{"starts", contains_sql(source, Meta::valid_from)},
         {"ends", psprintf("(%s AND NOT %s)", contains_sql(source, Meta::valid_to), is_open_sql(source))}});
    // The first test follows from the second, but dismisses most versions with fewer comparisons.
    return psprintf("%s AND (%s)", overlapping_sql(source), selected);
}

const char *Window::spanning_sql(const Source &source) const {
    return period_sql(source, since_, until_);
}

const char *Window::overlapping_sql(const Source &source) const {
    return period_sql(source, until_, since_);
}

const char *Window::contains_sql(const Source &source, Meta column) const {
    return pg::fill(
        "({time} OPERATOR(pg_catalog.{after}) {since} AND {time} OPERATOR(pg_catalog.<=) {until})",
        {{"time", source.history.meta_sql(column, "t")},
         {"after", has_since_ ? ">" : ">="},
         {"since", bound_sql(source, since_, column)},
         {"until", bound_sql(source, until_, column)}});
}

} // namespace scd2::lookup
