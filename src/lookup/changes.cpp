// scd2_diff() and scd2_changes(): one pass over the versions that start or end between two moments.
#include "lookup/period.h"
#include "lookup/stream.h"
#include "lookup/timeline.h"
#include "pg/cursor.h"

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

    // In `condition`, {starts} and {ends} stand for a version doing so within the window.
    const char *sql(const char *condition) const {
        const char *ends = psprintf("(%s AND NOT %s)", contains_sql(Meta::valid_to), is_open_sql(source_));
        const char *wanted =
            pg::fill(condition, {{"starts", contains_sql(Meta::valid_from)}, {"ends", ends}});
        // The first two tests follow from the third, but dismiss most versions with fewer comparisons. IS
        // TRUE keeps the first from luring the planner into reading half the table through the key's index.
        return pg::fill("({start} OPERATOR(pg_catalog.<=) {until}) IS TRUE AND {not_ended} AND ({wanted})",
                        {{"start", source_.history.meta_sql(Meta::valid_from, "t")},
                         {"until", until_sql(Meta::valid_from)},
                         {"not_ended", ends_after_sql(source_, since_sql(Meta::valid_to))},
                         {"wanted", wanted}});
    }

private:
    const char *since_sql(Meta column) const {
        return comparable_sql(source_, source_.scale().sql(since_.value_or(DT_NOBEGIN)), column);
    }

    const char *until_sql(Meta column) const {
        return comparable_sql(source_, source_.scale().sql(until_), column);
    }

    const char *contains_sql(Meta column) const {
        return pg::fill(
            "({time} OPERATOR(pg_catalog.{after}) {since} AND {time} OPERATOR(pg_catalog.<=) {until})",
            {{"time", source_.history.meta_sql(column, "t")},
             {"after", since_ ? ">" : ">="},
             {"since", since_sql(column)},
             {"until", until_sql(column)}});
    }

    const Source &source_;
    std::optional<Timestamp> since_;
    Timestamp until_ = DT_NOEND;
};

// What the two functions share.
class Report : public Producer {
public:
    bool advance() final {
        auto each_step = [&](const Version *previous, const Version *next) { step(previous, next); };
        bool more = false;
        source_.key().fixed_text([&] {
            more = versions_.advance([&](TupleTableSlot *row) { timeline_.add(row, each_step); });
            if (!more)
                timeline_.finish(each_step);
        });
        return more;
    }

    void close() final { versions_.close(); }

protected:
    // `condition` is as for Window::sql().
    Report(FunctionCallInfo call, Output &output, const char *condition, Order order)
        : source_(Source::of_row_type(get_fn_expr_argtype(call->flinfo, 0))),
          window_(source_, pg::Arguments(call)), output_(output), timeline_(source_),
          versions_(source_.read(versions_sql(source_, window_.sql(condition), order), key_trees(source_))),
          names_(timeline_.columns().map(
              [](const pg::Column &column) { return CStringGetTextDatum(column.name); })),
          changed_(pg::allocate<Datum>(names_.size())) {}

    virtual void step(const Version *previous, const Version *next) = 0;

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

    const Source &source_;
    const Window window_;

private:
    Output &output_;
    Timeline timeline_;
    pg::Cursor versions_;
    pg::Vec<Datum> names_;
    Datum *changed_;
};

class Diff : public Report {
public:
    // A version that both starts and ends in the window was valid at neither moment.
    Diff(FunctionCallInfo call, Output &output)
        : Report(call, output, "{starts} AND NOT {ends} OR {ends} AND NOT {starts}", Order::by_sorting) {}

private:
    void step(const Version *previous, const Version *next) override {
        // Each key has one step that leads from its old version, or none, to its new one, or none.
        if ((previous && window_.contains(previous->start)) || (next && !window_.contains(next->start)))
            return;
        ArrayType *changed = changed_columns({previous, next});
        if (!changed || ARR_NDIM(changed) > 0)
            add({previous, next}, changed);
    }
};

class Changes : public Report {
public:
    Changes(FunctionCallInfo call, Output &output)
        : Report(call, output, "{starts} OR {ends}", Order::by_any_plan) {}

private:
    void step(const Version *previous, const Version *next) override {
        for_each_change(previous, next, [&](const Change &change, Timestamp time) {
            if (window_.contains(time))
                add(change, changed_columns(change), pg::nullable(source_.scale().to_instant(time)));
        });
    }
};

} // namespace

SQL_FUNCTION(scd2_diff_rows) {
    return stream_rows(fcinfo, [&](Output &output) { return pg::make<Diff>(fcinfo, output); });
}

SQL_FUNCTION(scd2_changes_rows) {
    return stream_rows(fcinfo, [&](Output &output) { return pg::make<Changes>(fcinfo, output); });
}

} // namespace scd2::lookup
