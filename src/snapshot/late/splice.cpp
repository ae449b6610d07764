#include "snapshot/late/splice.h"

namespace scd2::snapshot {

Splice::Splice(const Plan &plan, const SourceFields &fields, const Comparer &comparer, Remembered &remembered,
               std::span<store::Version> stored, store::Edits &edits)
    : plan_(plan), fields_(fields), comparer_(comparer), remembered_(remembered),
      edit_(plan, fields, stored, edits),
      late_until_(std::max({timeline_.last_boundary(), remembered.last(), plan.events.forgotten_until})) {
    for (const store::Version &version : stored)
        if (version.updated_at && is_inherited(version.period.start) &&
            timeline_.boundary_by(*version.updated_at) != version.updated_at)
            dated_otherwise_.push(*version.updated_at);
    std::ranges::sort(dated_otherwise_);
}

bool Splice::differs_from(const store::Version *live, pg::Values row) const {
    if (!live || pg::is_true(row[fields_.deleted]))
        return !live != pg::is_true(row[fields_.deleted]);
    return plan_.rules.strategy == Strategy::timestamp
               ? comparer_.differ_in(comparer_.all, row.from(fields_.columns), live->values)
               : comparer_.makes_version(row.from(fields_.columns), live->values);
}

// Whether the event comes after the one that made the boundary at its time. A version may have that one's
// order_by.
bool Splice::follows_stored(const Winner &event) const {
    const store::Version *live = timeline_.live_at(time_of(event));
    const pg::Vec<Selected> &order_by = plan_.source.order_by;
    if (order_by.empty() || !differs_from(live, event.row))
        return false;
    if (!live || std::ranges::any_of(
                     order_by, [&](const Selected &entry) { return entry.position >= plan_.columns.size(); }))
        return event.competitors > 1 || !live || pg::is_true(event.row[fields_.deleted]);
    const pg::Values stored = pg::Values::allocate(order_by.size());
    for (int i = 0; i < order_by.size(); i++)
        stored.set(i, live->values[order_by[i].position]);
    return remembered_.compare_order(event.row, stored) > 0;
}

Splice::Fate Splice::inherited_fate_of(const Winner &event) const {
    const Time time = time_of(event);
    const std::optional<Time> previous = timeline_.boundary_by(time);
    if (event.undecided || was_dated_otherwise(time))
        return Fate::delivered;
    if (previous == time)
        return follows_stored(event) ? Fate::applies : Fate::delivered;
    // A prune may have taken the versions that it made.
    if (!previous)
        return timeline_.first() && is_inherited(timeline_.first()->period.start) &&
                       differs_from(nullptr, event.row)
                   ? Fate::stale
                   : Fate::applies;
    // A log that reaches back to the boundary has every event since, also those that left no version.
    const store::Version *live = timeline_.live_at(time);
    const bool complete = remembered_.has(*previous) || time_of(events_[0]) <= *previous ||
                          previous == timeline_.last_boundary() ||
                          (live && plan_.rules.strategy == Strategy::timestamp);
    return complete ? Fate::applies : differs_from(live, event.row) ? Fate::stale : Fate::delivered;
}

Splice::Fate Splice::fate_of(const Winner &event, Time next_time) {
    const Time time = time_of(event);
    if (remembered_.compare_at_its_time(event.row) <= 0)
        return Fate::delivered;
    const bool ends_pruned = !timeline_.boundary_by(time) &&
                             std::min({next_time, remembered_.first_after(time),
                                       timeline_.boundary_after(time)}) <= plan_.rules.pruned_until;
    if (time <= plan_.events.forgotten_until || ends_pruned || !timeline_.is_sound())
        return Fate::stale;
    return is_inherited(time) && !remembered_.has(time) ? inherited_fate_of(event) : Fate::applies;
}

std::optional<store::Settled> Splice::finish(runlog::Counts &counts, Past &past) {
    pg::Vec<std::pair<Time, int64 *>> applied; // each with its count
    for (int i = 0; i < events_.size(); i++) {
        const pg::Values row = events_[i].row;
        const Time time = time_of(events_[i]);
        if (const Fate fate =
                fate_of(events_[i], i + 1 < events_.size() ? time_of(events_[i + 1]) : infinity);
            fate != Fate::applies) {
            (fate == Fate::stale ? counts.stale : counts.unchanged)++;
            continue;
        }
        applied.push({time, time < late_until_                  ? &counts.late
                            : pg::is_true(row[fields_.deleted]) ? &counts.deleted
                            : timeline_.live_at(time)           ? &counts.updated
                                                                : &counts.inserted});
        edit_.put_row(row, time, time);
        const Time next = remembered_.first_after(time);
        edit_.repeat_state(row, row.from(fields_.columns), next, next);
    }

    edit_.settle(
        [&](const store::Version &earlier, const store::Version &later) {
            return plan_.rules.strategy == Strategy::check &&
                   !comparer_.makes_version(later.values, earlier.values);
        },
        !plan_.overwritable.empty());
    for (auto [time, count] : applied)
        (timeline_.changed_at(time) ? *count : counts.unchanged)++;
    if (!timeline_.settled.empty() && !timeline_.settled.back().version.period.open)
        past.add(timeline_.settled.back().version.period);
    return edit_.timeline.write(true);
}

} // namespace scd2::snapshot
