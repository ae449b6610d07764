// scd2_diff() and scd2_changes(): one pass over the versions that start or end between two moments.
#include "lookup/diff/change_finder.h"
#include "lookup/diff/ordered.h"
#include "lookup/stale.h"
#include "lookup/stream.h"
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
    Report(FunctionCallInfo call, ResultStream &output, Brief brief)
        : target_(Table::of_row_type(get_fn_expr_argtype(call->flinfo, 0))),
          window_(target_, pg::Arguments(call).text(1), pg::Arguments(call).text(2), brief), pool_(target_),
          output_(output), names_(pool_.columns().map(
                               [](const pg::Column &column) { return CStringGetTextDatum(column.name); })),
          changed_(pg::allocate<Datum>(names_.size())) {
        output.depend_on(target_.history.relid);
        with_snapshot(target_, [&] { versions_ = read_in_order(target_, window_); });
    }

    virtual void take(HeapTupleData version) = 0;
    virtual void finish() = 0;

    // An update's changed columns, as an array.
    ArrayType *changed_columns(const Change &change) const {
        if (!change.before || !change.after)
            return nullptr;
        int count = 0;
        pool_.compare(change, [&](int column) { changed_[count++] = names_[column]; });
        return construct_array(changed_, count, TEXTOID, -1, false, TYPALIGN_INT);
    }

    void add(const Change &change, ArrayType *changed, NullableDatum time = pg::null_value) {
        auto row = [](const HeldVersion *version) {
            return version ? pg::present(version->row) : pg::null_value;
        };
        output_.add(pg::present(pool_.kind(change)), pg::present(pool_.key(change)),
                    NullableDatum{PointerGetDatum(changed), !changed}, row(change.before), row(change.after),
                    time);
    }

    const Table &target_;
    const Window window_;
    VersionPool pool_;

private:
    ResultStream &output_;
    OrderedVersions *versions_ = nullptr;
    pg::Vec<Datum> names_;
    Datum *changed_;
};

class Diff : public Report {
public:
    Diff(FunctionCallInfo call, ResultStream &output) : Report(call, output, Brief::left_out) {}

private:
    void take(HeapTupleData tuple) override {
        HeldVersion *version = pool_.read(tuple);
        if (!version)
            return;
        if (const HeldVersion *held = before_ ? before_ : after_;
            held && !pool_.have_same_key(*held, *version))
            finish();
        // As in a ChangeFinder, the version that started last counts.
        auto supersedes = [&](const HeldVersion *other) {
            return !other || other->period.start < version->period.start;
        };
        bool is_before =
            window_.is_valid_at_since(version->period.start, version->end()) && supersedes(before_);
        bool is_after =
            window_.is_valid_at_until(version->period.start, version->end()) && supersedes(after_);
        if (is_before)
            replace(before_, version);
        if (is_after)
            replace(after_, version);
        if (!is_before && !is_after)
            pool_.release(version);
    }

    void finish() override {
        if (before_ != after_)
            if (ArrayType *changed = changed_columns({before_, after_}); !changed || ARR_NDIM(changed) > 0)
                add({before_, after_}, changed);
        replace(before_, nullptr);
        replace(after_, nullptr);
    }

    void replace(HeldVersion *&held, HeldVersion *version) {
        if (held && before_ != after_)
            pool_.release(held);
        held = version;
    }

    // The key's versions at the two moments, which may be one.
    HeldVersion *before_ = nullptr;
    HeldVersion *after_ = nullptr;
};

class Changes : public Report {
public:
    Changes(FunctionCallInfo call, ResultStream &output) : Report(call, output, Brief::selected) {}

private:
    void take(HeapTupleData version) override {
        timeline_.add(version, [&](const DatedChange &event) { report(event); });
    }

    void finish() override {
        timeline_.finish([&](const DatedChange &event) { report(event); });
    }

    void report(const DatedChange &event) {
        if (window_.contains(event.time))
            add(event.change, changed_columns(event.change),
                pg::nullable(target_.scale().to_instant(event.time)));
    }

    ChangeFinder timeline_{pool_};
};

} // namespace

SQL_FUNCTION(scd2_diff_rows) {
    return stream_rows(fcinfo, [&](ResultStream &output) { return pg::make<Diff>(fcinfo, output); });
}

SQL_FUNCTION(scd2_changes_rows) {
    return stream_rows(fcinfo, [&](ResultStream &output) { return pg::make<Changes>(fcinfo, output); });
}

} // namespace scd2::lookup
