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

const char *Window::sql() const {
    const char *selected =
        pg::fill(brief_ == Brief::selected ? "{starts} OR {ends}"
                                           : "{starts} AND NOT {ends} OR {ends} AND NOT {starts}",
                 {{"starts", contains_sql(Meta::valid_from)},
                  {"ends", psprintf("(%s AND NOT %s)", contains_sql(Meta::valid_to), is_open_sql(source_))}});
    // The first two tests follow from the third, but dismiss most versions with fewer comparisons. IS TRUE
    // keeps the first from luring the planner into reading half the table through the key's index.
    return pg::fill("({start} OPERATOR(pg_catalog.<=) {until}) IS TRUE AND {not_ended} AND ({selected})",
                    {{"start", source_.history.meta_sql(Meta::valid_from, "t")},
                     {"until", bound_sql(until_, Meta::valid_from)},
                     {"not_ended", ends_after_sql(source_, bound_sql(since_, Meta::valid_to))},
                     {"selected", selected}});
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
