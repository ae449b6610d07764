// scd2_diff() and scd2_changes(): one pass over the versions that start or end between two moments.
#include "lookup/ordered.h"
#include "lookup/stale.h"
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
        bool more = versions_->advance([&](HeapTupleData version) { take(version); });
        if (!more)
            finish();
        return more;
    }

    void close() final { versions_->close(); }

protected:
    Report(FunctionCallInfo call, Output &output, Brief brief)
        : source_(Source::of_row_type(get_fn_expr_argtype(call->flinfo, 0))),
          window_(source_, pg::Arguments(call).text(1), pg::Arguments(call).text(2), brief), reader_(source_),
          output_(output), names_(reader_.columns().map(
                               [](const pg::Column &column) { return CStringGetTextDatum(column.name); })),
          changed_(pg::allocate<Datum>(names_.size())) {
        output.depend_on(source_.history.relid);
        with_snapshot(source_, [&] { versions_ = read_in_order(source_, window_); });
    }

    virtual void take(HeapTupleData version) = 0;
    virtual void finish() = 0;

    // An update's changed columns, as an array.
    ArrayType *changed_columns(const Change &change) const {
        if (!change.before || !change.after)
            return nullptr;
        int count = 0;
        reader_.compare(change, [&](int column) { changed_[count++] = names_[column]; });
        return construct_array(changed_, count, TEXTOID, -1, false, TYPALIGN_INT);
    }

    void add(const Change &change, ArrayType *changed, NullableDatum time = pg::null_value) {
        auto row = [](const Version *version) {
            return version ? pg::present(version->row) : pg::null_value;
        };
        output_.add(pg::present(reader_.kind(change)), pg::present(reader_.key(change)),
                    NullableDatum{PointerGetDatum(changed), !changed}, row(change.before), row(change.after),
                    time);
    }

    const Source &source_;
    const Window window_;
    VersionReader reader_;

private:
    Output &output_;
    OrderedVersions *versions_ = nullptr;
    pg::Vec<Datum> names_;
    Datum *changed_;
};

class Diff : public Report {
public:
    Diff(FunctionCallInfo call, Output &output) : Report(call, output, Brief::left_out) {}

private:
    void take(HeapTupleData tuple) override {
        Version *version = reader_.read(tuple);
        if (!version)
            return;
        if (const Version *held = before_ ? before_ : after_; held && !reader_.have_same_key(*held, *version))
            finish();
        // As in a Timeline, the version that started last counts.
        auto supersedes = [&](const Version *other) { return !other || other->start < version->start; };
        bool is_before = window_.is_valid_at_since(version->start, version->end) && supersedes(before_);
        bool is_after = window_.is_valid_at_until(version->start, version->end) && supersedes(after_);
        if (is_before)
            replace(before_, version);
        if (is_after)
            replace(after_, version);
        if (!is_before && !is_after)
            reader_.release(version);
    }

    void finish() override {
        if (before_ != after_)
            if (ArrayType *changed = changed_columns({before_, after_}); !changed || ARR_NDIM(changed) > 0)
                add({before_, after_}, changed);
        replace(before_, nullptr);
        replace(after_, nullptr);
    }

    void replace(Version *&held, Version *version) {
        if (held && before_ != after_)
            reader_.release(held);
        held = version;
    }

    // The key's versions at the two moments, which may be one.
    Version *before_ = nullptr;
    Version *after_ = nullptr;
};

class Changes : public Report {
public:
    Changes(FunctionCallInfo call, Output &output) : Report(call, output, Brief::selected) {}

private:
    void take(HeapTupleData version) override {
        timeline_.add(version, [&](const Event &event) { report(event); });
    }

    void finish() override {
        timeline_.finish([&](const Event &event) { report(event); });
    }

    void report(const Event &event) {
        if (window_.contains(event.time))
            add(event.change, changed_columns(event.change),
                pg::nullable(source_.scale().to_instant(event.time)));
    }

    Timeline timeline_{reader_};
};

} // namespace

SQL_FUNCTION(scd2_diff_rows) {
    return stream_rows(fcinfo, [&](Output &output) { return pg::make<Diff>(fcinfo, output); });
}

SQL_FUNCTION(scd2_changes_rows) {
    return stream_rows(fcinfo, [&](Output &output) { return pg::make<Changes>(fcinfo, output); });
}

} // namespace scd2::lookup
