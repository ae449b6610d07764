#include "snapshot/late/past_edit.h"

namespace scd2::snapshot {

PastEdit::PastEdit(const Plan &plan, const SourceFields &fields, std::span<store::Version> stored,
                   store::Edits &edits)
    : timeline(stored, edits), plan_(plan), fields_(fields), shape_(edits.shape) {
    const store::Version *first = timeline.first();
    if (first && timeline.is_sound() && !first->tombstone && first->updated_at > first->period.start &&
        first->updated_at < first->period.end && !plan.rules.is_future(*first->updated_at)) {
        backdated_to_ = first->period.start;
        timeline.delay_first(*first->updated_at);
    }
}

pg::Values PastEdit::widened(pg::Values values) const {
    if (shape_.supplied == shape_.columns.size())
        return values;
    const pg::Values all = pg::Values::allocate(shape_.columns.size());
    std::fill_n(all.nulls, shape_.columns.size(), true);
    all.assign(values, shape_.supplied);
    return all;
}

void PastEdit::put_row(pg::Values row, Time start, Time updated_at) {
    if (pg::is_true(row[fields_.deleted]))
        return put_deletion(row, row.from(fields_.columns), start);
    if (!timeline.first())
        plan_.key().check_size(row);
    timeline.put({.period = {start},
                  .updated_at = updated_at,
                  .key = row,
                  .values = widened(row.from(fields_.columns))});
    rows_.push({start, row});
}

void PastEdit::put_deletion(pg::Values key, pg::Values values, Time time) {
    if (plan_.rules.hard_deletes == HardDeletes::new_record)
        timeline.put(
            {.period = {time}, .updated_at = time, .tombstone = true, .key = key, .values = widened(values)});
    else
        timeline.put_gap(time);
}

void PastEdit::repeat_state(pg::Values key, pg::Values values, Time time, std::optional<Time> updated_at) {
    if (time == infinity || timeline.boundary_by(time) == time)
        return;
    const store::Version *live = timeline.live_at(time);
    if (!live)
        return put_deletion(key, values, time);
    timeline.put({.period = {time},
                  .updated_at = updated_at ? updated_at : live->updated_at,
                  .key = live->key,
                  .values = live->values});
}

void PastEdit::settle(const store::Timeline::Same &same, bool later_wins) {
    timeline.settle(&same, later_wins);
    if (timeline.settled.empty() || timeline.settled[0].version.tombstone)
        return;
    Time &start = timeline.settled[0].version.period.start;
    std::optional<Time> from = backdated_to_;
    const auto *row = std::ranges::find(rows_, start, &std::pair<Time, pg::Values>::first);
    if (row != rows_.end() && plan_.source.first_valid_from)
        from = std::max(pg::number_in(row->second[fields_.first_valid_from]).value_or(start),
                        plan_.rules.pruned_until);
    start = std::min(start, from.value_or(start));
}

} // namespace scd2::snapshot
