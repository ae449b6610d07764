#include "snapshot/late/remembered.h"

#include "store/budget.h"

namespace scd2::snapshot {

Remembered::Remembered(const Plan &plan, Candidates &candidates)
    : plan_(plan), rows_(candidates.source_rows), fields_(candidates.source_fields), names_(plan),
      sorted_({{"number", INT8OID}, {"time", INT8OID}, {"flag", INT8OID}, {"body", BYTEAOID}}, 2,
              store::list_kilobytes()) {
    if (plan.has_events && candidates.source_rows.size() > 0)
        load(candidates);
    rewind();
}

// Only the events from a key's first row on matter, except in inherited time: see Splice.
void Remembered::load(Candidates &candidates) {
    struct Wanted {
        uint64 hash;
        int64 number;
        Time since;
    };
    pg::Vec<Wanted> keys;
    store::KeySet filter(candidates.source_rows.size());
    Time earliest = infinity;
    candidates.each_key([&](pg::Values row) {
        const Time first = pg::number_in(row[fields_.updated_at]).value_or(infinity);
        const Wanted &key = keys.push(
            {names_.hash(row), keys.size(), first <= plan_.events.inherited_until ? minus_infinity : first});
        filter.add(key.hash);
        earliest = std::min(earliest, key.since);
    });
    std::ranges::sort(keys, {}, &Wanted::hash);
    runlog::each_event(plan_.history(), earliest, [&](const runlog::Entry &event) {
        if (!filter.may_hold(event.key))
            return;
        CHECK_FOR_INTERRUPTS();
        for (const Wanted &key : pg::equal_span(keys, event.key, &Wanted::hash))
            if (event.time >= key.since) {
                const pg::Values row = sorted_.blank();
                row.set(0, pg::nullable(key.number));
                row.set(1, pg::nullable(event.time));
                row.set(2, pg::nullable(event.flag));
                row.set(3, pg::present(PointerGetDatum(
                               cstring_to_text_with_len(event.body.data(), event.body.size()))));
                sorted_.add(sorted_.blank());
            }
    });
}

void Remembered::rewind() {
    sorted_.start();
    number_ = 0;
}

void Remembered::next_key() {
    pg::Vec<runlog::Entry> known;
    while (sorted_.current() && DatumGetInt64(sorted_.current()->tts_values[0]) == number_) {
        const pg::Values row = sorted_.take();
        const Time time = DatumGetInt64(row.datums[1]);
        known.push(
            {0, time,
             plan_.rules.is_future(time) ? uint8{runlog::mistyped_event} : static_cast<uint8>(row.datums[2]),
             pg::view_of(row.datums[3])});
    }
    known_ = known;
    number_++;
}

std::optional<Time> Remembered::last() const {
    auto found = std::find_if(known_.rbegin(), known_.rend(), [](const runlog::Entry &event) {
        return event.flag != runlog::mistyped_event;
    });
    return found == known_.rend() ? std::nullopt : std::optional(found->time);
}

Time Remembered::first_after(Time time) const {
    auto found = std::ranges::find(std::ranges::upper_bound(known_, time, {}, &runlog::Entry::time),
                                   known_.end(), runlog::log_event, &runlog::Entry::flag);
    return found == known_.end() ? infinity : found->time;
}

int Remembered::compare_order(pg::Values row, pg::Values order_by) const {
    const pg::Values other = pg::Values::allocate(fields_.deleted);
    other.assign(row, fields_.rank + 1);
    other.from(fields_.rank + 1).assign(order_by, plan_.source.order_by.size());
    return rows_.compare(row, other, fields_.deleted);
}

int Remembered::compare_at_its_time(pg::Values row) {
    int order = 1;
    for (const runlog::Entry &event : at(DatumGetInt64(row.datums[fields_.updated_at]))) {
        if (event.body.empty())
            return 0;
        const pg::Values order_by = pg::Values::allocate(plan_.source.order_by.size());
        names_.read_order(event.body, order_by);
        order = std::min(order, compare_order(row, order_by));
    }
    return order;
}

bool Remembered::recall(pg::Values row, runlog::Parts *events) {
    const runlog::Entry event =
        names_(row, DatumGetInt64(row.datums[fields_.updated_at]), row.from(fields_.rank + 1));
    const std::array name{event.key, static_cast<uint64>(event.time),
                          XXH3_64bits(event.body.data(), event.body.size())};
    if (std::ranges::any_of(at(event.time), [&](const runlog::Entry &known) {
            return known.body.empty() || known.body == event.body;
        }))
        return true;
    // Copies of a row come one after the other.
    if (events && std::exchange(last_added_, name) != name)
        events->add(event);
    return false;
}

} // namespace scd2::snapshot
