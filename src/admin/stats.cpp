// scd2_stats().
#include "admin/call.h"
#include "pg/transaction.h"
#include "store/key_json.h"

#include <cmath>

extern "C" {
#include "utils/json.h"
}

namespace scd2::admin {
namespace {

constexpr int listed = 10;

// The names, in JSON, with the highest counts.
class Ranking {
public:
    bool admits(int64 count) const { return count > entries_.back().count; }

    void add(const char *name, int64 count) {
        if (entries_.back().name)
            pfree(entries_.back().name);
        entries_.back() = {MemoryContextStrdup(context_, name), count};
        for (int i = listed - 1; i > 0 && entries_[i].count > entries_[i - 1].count; i--)
            std::swap(entries_[i], entries_[i - 1]);
    }

    // [{"label": name, "versions": count}, ...]
    NullableDatum json(const char *label) const {
        pg::Strings objects;
        for (const Entry &entry : entries_)
            if (entry.name)
                objects.push(
                    psprintf(R"({"%s": %s, "versions": )" INT64_FORMAT "}", label, entry.name, entry.count));
        return pg::present(
            DirectFunctionCall1(jsonb_in, CStringGetDatum(psprintf("[%s]", pg::join(objects)))));
    }

private:
    struct Entry {
        char *name;
        int64 count;
    };

    MemoryContext context_ = CurrentMemoryContext;
    std::array<Entry, listed> entries_{};
};

const char *json_string(const char *text) {
    StringInfo out = makeStringInfo();
    escape_json(out, text);
    return out->data;
}

class Statistics {
public:
    explicit Statistics(store::Scan &versions)
        : json_(versions.key), columns_(versions.history.columns()),
          equalities_(columns_.map([](const pg::Column &column) { return pg::Equality(column); })),
          changes_(pg::allocate<int64>(columns_.size())) {
        versions.each_key({.columns = columns_}, [&](std::span<Version> of_key) { count_key(of_key); });
    }

    void report(pg::ResultRows &result) const {
        Ranking columns;
        for (int i = 0; i < columns_.size(); i++)
            if (columns.admits(changes_[i]))
                columns.add(json_string(columns_[i].name), changes_[i]);
        result.add({pg::nullable(rows_), pg::nullable(keys_), pg::nullable(active_),
                    pg::nullable(rows_ - active_), average_lifetime(), busiest_keys_.json("key"),
                    columns.json("column")});
    }

private:
    void count_key(std::span<Version> versions) {
        rows_ += versions.size();
        keys_++;
        if (busiest_keys_.admits(versions.size()))
            busiest_keys_.add(DatumGetCString(DirectFunctionCall1(jsonb_out, json_(versions[0].key).value)),
                              versions.size());
        const Version *previous = nullptr;
        for (const Version &version : versions) {
            if (!version.tombstone) {
                count_period(version.period);
                if (previous && previous->period.end == version.period.start)
                    for (int i = 0; i < columns_.size(); i++)
                        changes_[i] += !equalities_[i](previous->values[i], version.values[i]);
            }
            previous = version.tombstone ? nullptr : &version;
        }
    }

    void count_period(const Period &period) {
        active_ += period.open;
        if (period.is_sound() && !TIMESTAMP_NOT_FINITE(period.start) && !TIMESTAMP_NOT_FINITE(period.end)) {
            lifetimes_ += static_cast<long double>(period.end) - period.start;
            ended_++;
        }
    }

    NullableDatum average_lifetime() const {
        if (ended_ == 0)
            return pg::null_value;
        auto *average = pg::make<Interval>();
        average->time = llroundl(lifetimes_ / ended_);
        return pg::present(DirectFunctionCall1(interval_justify_hours, IntervalPGetDatum(average)));
    }

    store::KeyJson json_;
    pg::Columns columns_;
    pg::Vec<pg::Equality> equalities_;
    int64 *changes_;
    Ranking busiest_keys_;
    int64 rows_ = 0;
    int64 keys_ = 0;
    int64 active_ = 0;
    int64 ended_ = 0;
    long double lifetimes_ = 0;
};

void stats(Call &call) {
    const auto options = table::LayoutOptions::from(call.arguments);
    const table::History history = call.open_target(ACL_NO_RIGHTS, options);
    const table::Key key = history.key(options.key);
    store::Scan versions(history, key);
    pg::with_new_snapshot([&] { Statistics(versions).report(*call.result); });
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_stats) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::stats);
}
