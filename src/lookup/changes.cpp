// scd2_diff() and scd2_changes(): one pass over the versions that start or end between two moments.
#include "lookup/ordered.h"

#include "lookup/stream.h"
#include "lookup/timeline.h"
#include "pg/arguments.h"

extern "C" {
#include "utils/array.h"
}

namespace scd2::lookup {
namespace {

// What the two functions share.
class Report : public Producer {
public:
    bool advance() final {
        auto each_step = [&](const Version *previous, const Version *next) { step(previous, next); };
        bool more = false;
        source_.key().fixed_text([&] {
            more = versions_->advance([&](HeapTupleData version) { timeline_.add(version, each_step); });
            if (!more)
                timeline_.finish(each_step);
        });
        return more;
    }

    void close() final { versions_->close(); }

protected:
    Report(FunctionCallInfo call, Output &output, Brief brief)
        : source_(Source::of_row_type(get_fn_expr_argtype(call->flinfo, 0))),
          window_(source_, pg::Arguments(call).text(1), pg::Arguments(call).text(2), brief), output_(output),
          timeline_(source_), versions_(read_in_order(source_, window_)),
          names_(timeline_.columns().map(
              [](const pg::Column &column) { return CStringGetTextDatum(column.name); })),
          changed_(pg::allocate<Datum>(names_.size())) {
        output.depend_on(source_.history.relid);
    }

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
        output_.add(pg::present(timeline_.kind(change)), pg::present(timeline_.key(change)),
                    NullableDatum{PointerGetDatum(changed), !changed}, row(change.before), row(change.after),
                    time);
    }

    const Source &source_;
    const Window window_;

private:
    Output &output_;
    Timeline timeline_;
    OrderedVersions *versions_;
    pg::Vec<Datum> names_;
    Datum *changed_;
};

class Diff : public Report {
public:
    Diff(FunctionCallInfo call, Output &output) : Report(call, output, Brief::left_out) {}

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
    Changes(FunctionCallInfo call, Output &output) : Report(call, output, Brief::selected) {}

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
