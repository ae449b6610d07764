#include "lookup/diff/window.h"

#include "lookup/validity.h"

namespace scd2::lookup {
namespace {

using table::Meta;

const char *bound_sql(const Table &target, Timestamp time, Meta column) {
    return comparable_sql(target, target.scale().sql(time), column);
}

// IS TRUE keeps the planner from reading half the table through the key's index.
const char *period_sql(const Table &target, Timestamp starts_by, Timestamp ends_after) {
    return pg::fill("({start} OPERATOR(pg_catalog.<=) {starts_by}) IS TRUE AND {not_ended}",
                    {{"start", target.history.meta_sql(Meta::valid_from, "t")},
                     {"starts_by", bound_sql(target, starts_by, Meta::valid_from)},
                     {"not_ended", ends_after_sql(target, bound_sql(target, ends_after, Meta::valid_to))}});
}

} // namespace

Window::Window(const Table &target, const char *since, const char *until, Brief brief)
    : brief_(brief), has_since_(since), since_(since ? target.scale().parse(since, "since") : DT_NOBEGIN),
      until_(until ? target.scale().parse(until, "until") : DT_NOEND) {
    check_period(target.scale(), since_, until_);
}

const char *Window::selected_sql(const Table &target) const {
    const char *selected = pg::fill(
        brief_ == Brief::selected ? "{starts} OR {ends}"
                                  : "{starts} AND NOT {ends} OR {ends} AND NOT {starts}",
        {{"starts", contains_sql(target, Meta::valid_from)},
         {"ends", psprintf("(%s AND NOT %s)", contains_sql(target, Meta::valid_to), is_open_sql(target))}});
    // The first test follows from the second, but dismisses most versions with fewer comparisons.
    return psprintf("%s AND (%s)", overlapping_sql(target), selected);
}

const char *Window::spanning_sql(const Table &target) const {
    return period_sql(target, since_, until_);
}

const char *Window::overlapping_sql(const Table &target) const {
    return period_sql(target, until_, since_);
}

const char *Window::contains_sql(const Table &target, Meta column) const {
    return pg::fill(
        "({time} OPERATOR(pg_catalog.{after}) {since} AND {time} OPERATOR(pg_catalog.<=) {until})",
        {{"time", target.history.meta_sql(column, "t")},
         {"after", has_since_ ? ">" : ">="},
         {"since", bound_sql(target, since_, column)},
         {"until", bound_sql(target, until_, column)}});
}

} // namespace scd2::lookup
