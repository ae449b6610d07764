// scd2_diff() and scd2_changes(): one pass over the versions that start or end between two moments.
#include "lookup/output.h"
#include "lookup/period.h"
#include "lookup/timeline.h"

extern "C" {
#include "utils/array.h"
}

namespace scd2::lookup {
namespace {

using table::Meta;

// The moments in (since, until]. Without `since` that includes -infinity, where first versions may start.
class Window {
public:
    Window(const Source &source, const pg::Arguments &arguments) : source_(source) {
        pg::TimeScale scale = source.scale();
        if (const char *since = arguments.text(1))
            since_ = scale.parse(since, "since");
        if (const char *until = arguments.text(2))
            until_ = scale.parse(until, "until");
        check_period(scale, since_.value_or(DT_NOBEGIN), until_);
    }

    bool contains(Timestamp time) const { return (!since_ || time > *since_) && time <= until_; }

    const char *starts_sql() const { return contains_sql(Meta::valid_from); }
    const char *ends_sql() const {
        return psprintf("(%s AND NOT %s)", contains_sql(Meta::valid_to), is_open_sql(source_));
    }

private:
    const char *contains_sql(Meta column) const {
        auto bound = [&](Timestamp time) {
            return comparable_sql(source_, source_.scale().sql(time), column);
        };
        return pg::fill(
            "({time} OPERATOR(pg_catalog.{after}) {since} AND {time} OPERATOR(pg_catalog.<=) {until})",
            {{"time", source_.history.meta_sql(column, "t")},
             {"after", since_ ? ">" : ">="},
             {"since", bound(since_.value_or(DT_NOBEGIN))},
             {"until", bound(until_)}});
    }

    const Source &source_;
    std::optional<Timestamp> since_;
    Timestamp until_ = DT_NOEND;
};

// What the two functions share.
class Report {
public:
    explicit Report(FunctionCallInfo call)
        : source(Source::of_row_type(get_fn_expr_argtype(call->flinfo, 0))),
          window(source, pg::Arguments(call)), timeline_(source), output_(call),
          names_(timeline_.columns().map(
              [](const pg::Column &column) { return CStringGetTextDatum(column.name); })),
          changed_(pg::allocate<Datum>(names_.size())) {}

    // In `condition`, {starts} and {ends} stand for a version doing so within the window.
    void read(const char *condition, Timeline::Step step) {
        pg::with_spi([&] {
            const char *sql =
                pg::fill(condition, {{"starts", window.starts_sql()}, {"ends", window.ends_sql()}});
            timeline_.read(select_versions(source, sql, key_trees(source)), {}, step);
        });
    }

    // An update's changed columns, as an array.
    ArrayType *changed_columns(const Change &change) const {
        if (!change.before || !change.after)
            return nullptr;
        int count = 0;
        timeline_.compare(change, [&](int column) { changed_[count++] = names_[column]; });
        return construct_array(changed_, count, TEXTOID, -1, false, TYPALIGN_INT);
    }

    void add(const Change &change, ArrayType *changed, NullableDatum time = pg::null_value) {
        auto row = [](const Version *version) {
            return version ? pg::present(version->row) : pg::null_value;
        };
        output_.add(pg::present(change.kind()), pg::present(timeline_.key()),
                    NullableDatum{PointerGetDatum(changed), !changed}, row(change.before), row(change.after),
                    time);
    }

    const Source &source;
    const Window window;

private:
    Timeline timeline_;
    Output output_;
    pg::Vec<Datum> names_;
    Datum *changed_;
};

} // namespace

SQL_FUNCTION(scd2_diff) {
    Report report(fcinfo);
    // A version that both starts and ends in the window was valid at neither moment.
    report.read("{starts} AND NOT {ends} OR {ends} AND NOT {starts}",
                [&](const Version *previous, const Version *next) {
                    Change change{previous && !report.window.contains(previous->start) ? previous : nullptr,
                                  next && report.window.contains(next->start) ? next : nullptr};
                    // Each key has one step that leads from the old side to the new.
                    if (change.before != previous || change.after != next)
                        return;
                    ArrayType *changed = report.changed_columns(change);
                    if (!changed || ARR_NDIM(changed) > 0)
                        report.add(change, changed);
                });
    return 0;
}

SQL_FUNCTION(scd2_changes) {
    Report report(fcinfo);
    pg::TimeScale scale = report.source.scale();
    report.read("{starts} OR {ends}", [&](const Version *previous, const Version *next) {
        for_each_change(previous, next, [&](const Change &change, Timestamp time) {
            if (report.window.contains(time))
                report.add(change, report.changed_columns(change), pg::nullable(scale.to_instant(time)));
        });
    });
    return 0;
}

} // namespace scd2::lookup
