#include "store/timeline.h"

#include <xxhash.h>

namespace scd2::store {
namespace {

using rules::Boundary;
using Fate = Boundary::Fate;

Boundary::Kind kind_of(const Version &version) {
    return version.tombstone ? Boundary::Kind::tombstone : Boundary::Kind::version;
}

// A gap's row is that of the version before it.
pg::Vec<Boundary> boundaries_of(const pg::Vec<const Version *> &versions) {
    pg::Vec<Boundary> all;
    for (int row = 0; row < versions.size(); row++) {
        const Period &period = versions[row]->period;
        if (!all.empty() && all.last().at == period.start)
            all.pop();
        all.push({period.start, kind_of(*versions[row]), row});
        all.push({period.end, Boundary::Kind::gap, row});
    }
    if (!all.empty() && all.last().at == rules::infinity)
        all.pop();
    return all;
}

uint64 hash_of(Datum id) {
    const std::string_view bytes = pg::view_of(id);
    return XXH3_64bits(bytes.data(), bytes.size());
}

} // namespace

Timeline::Timeline(std::span<Version> stored, Edits &edits)
    : edits_(edits), taken_(pg::allocate<bool>(stored.size())) {
    // Where dbt left overlaps, the version that a run closed is the last to end.
    std::ranges::sort(stored, {}, [](const Version &version) {
        return std::pair(version.period.end, version.period.start);
    });
    for (const Version &version : stored)
        if (version.period.is_sound()) {
            sound_ &= stored_.empty() || stored_.last()->period.end <= version.period.start;
            rows_.push(*stored_.push(&version));
        }
    boundaries_ = boundaries_of(stored_);
}

const Boundary *Timeline::in_force(Time time) const {
    const Boundary *next = std::ranges::upper_bound(boundaries_, time, {}, &Boundary::at);
    return next == boundaries_.begin() ? nullptr : next - 1;
}

std::optional<Time> Timeline::last_boundary() const {
    return boundaries_.empty() ? std::nullopt : std::optional(boundaries_.last().at);
}

std::optional<Time> Timeline::boundary_by(Time time) const {
    const Boundary *found = in_force(time);
    return found ? std::optional(found->at) : std::nullopt;
}

Time Timeline::boundary_after(Time time) const {
    const Boundary *next = std::ranges::upper_bound(boundaries_, time, {}, &Boundary::at);
    return next == boundaries_.end() ? rules::infinity : next->at;
}

const Version *Timeline::live_at(Time time) const {
    const Boundary *found = in_force(time);
    return found && found->kind == Boundary::Kind::version ? &rows_[found->row] : nullptr;
}

void Timeline::delay_first(Time start) {
    rows_[0].period.start = boundaries_[0].at = start;
}

void Timeline::drop_if(pg::Callback<bool(Time, Kind)> is_dropped) {
    bool live = false;
    for (Boundary &boundary : boundaries_) {
        const bool was_live = std::exchange(live, boundary.kind == Boundary::Kind::version);
        if (is_dropped(boundary.at, !live ? Kind::remove : was_live ? Kind::update : Kind::insert))
            boundary.fate = Fate::dropped;
    }
}

void Timeline::put(const Version &version) {
    added_.push({version.period.start, kind_of(version), rows_.size(), true});
    rows_.push(version);
}

void Timeline::put_gap(Time time) {
    added_.push({time, Boundary::Kind::gap, -1, true});
}

// Of several that were put at one time, the last counts.
void Timeline::merge_added() {
    pg::Vec<int> order;
    for (int i = 0; i < added_.size(); i++)
        order.push(i);
    std::ranges::sort(order, {}, [&](int i) { return std::pair(added_[i].at, i); });
    pg::Vec<Boundary> all;
    const Boundary *stored = boundaries_.begin();
    for (int i : order) {
        for (; stored != boundaries_.end() && stored->at <= added_[i].at; stored++)
            all.push(*stored);
        if (!all.empty() && all.last().at == added_[i].at)
            all.last().fate = Fate::dropped;
        all.push(added_[i]);
    }
    for (; stored != boundaries_.end(); stored++)
        all.push(*stored);
    boundaries_ = all;
}

// Among the stored versions, or -1.
int Timeline::number_with_id(NullableDatum id) const {
    if (id.isnull)
        return -1;
    if (by_id_.empty()) {
        for (int row = 0; row < stored_.size(); row++)
            if (!stored_[row]->id.isnull)
                by_id_.push({hash_of(stored_[row]->id.value), row});
        std::ranges::sort(by_id_);
    }
    const auto found = pg::equal_span(by_id_, hash_of(id.value), &std::pair<uint64, int>::first);
    return found.empty() ? -1 : found[0].second;
}

const Version *Timeline::with_id(NullableDatum id) const {
    const int row = number_with_id(id);
    return row < 0 ? nullptr : stored_[row];
}

// An added version takes the row with its id, or without an id the one with its start, so that this is
// updated in place.
const Version *Timeline::take_row_for(const Version &added) {
    const auto there = pg::equal_span(stored_, added.period.start,
                                      [](const Version *version) { return version->period.start; });
    const int row = !added.id.isnull ? number_with_id(added.id)
                    : there.empty()  ? -1
                                     : there.data() - stored_.begin();
    return row < 0 || std::exchange(taken_[row], true) ? nullptr : stored_[row];
}

void Timeline::settle(const Same *same, bool later_wins) {
    if (!added_.empty())
        merge_added();
    if (same)
        rules::settle(
            boundaries_, [&](int a, int b) { return (*same)(rows_[a], rows_[b]); }, later_wins);
    else
        rules::measure(boundaries_);
    for (const Boundary &boundary : boundaries_)
        if (!boundary.added && boundary.kind != Boundary::Kind::gap) {
            taken_[boundary.row] = boundary.is_kept();
            tally.merged += boundary.fate == Fate::merged;
        }

    pg::Vec<Settled> all;
    for (const Boundary &boundary : boundaries_) {
        if (!boundary.is_kept() || boundary.kind == Boundary::Kind::gap)
            continue;
        Version version = rows_[boundary.row];
        const Version *row = boundary.added ? take_row_for(version) : stored_[boundary.row];
        // Where versions overlap, the next boundary may lie within this one's period.
        if (sound_ || boundary.added || boundary.period.end > version.period.end)
            version.period = boundary.period;
        // A row that is used again keeps its id, and what the table filled in.
        const Shape &shape = edits_.shape;
        if (boundary.values != boundary.row || (row && boundary.added)) {
            version.values = pg::Values::allocate(shape.columns.size());
            version.values.assign((row ? *row : rows_[boundary.row]).values, shape.columns.size());
            version.values.assign(rows_[boundary.row].values, shape.inserted);
            version.values.assign(rows_[boundary.values].values, shape.supplied);
        }
        if (row && version.id.isnull)
            version.id = row->id;
        all.push({version, row ? std::optional(*row) : std::nullopt});
    }
    settled = all;
}

bool Timeline::changed_at(Time time) const {
    const auto there = pg::equal_span(boundaries_, time, &Boundary::at);
    return std::ranges::any_of(there,
                               [](const Boundary &boundary) { return boundary.added == boundary.is_kept(); });
}

void Timeline::tell(Journal &journal) const {
    pg::Vec<const Version *> versions;
    for (const Settled &each : settled)
        versions.push(&each.version);
    const std::optional<Time> survivor =
        versions.empty() ? std::nullopt : std::optional(versions.last()->period.start);
    pg::Vec<Boundary> before = boundaries_of(stored_);
    pg::Vec<Boundary> after = boundaries_of(versions);
    for (pg::Vec<Boundary> *list : {&before, &after}) {
        std::ranges::sort(*list, {},
                          [](const Boundary &boundary) { return std::pair(boundary.at, boundary.row); });
        rules::measure(*list);
    }

    for (const Boundary *old = before.begin(), *now = after.begin();
         old != before.end() || now != after.end();) {
        const bool has_old = now == after.end() || (old != before.end() && old->at <= now->at);
        const bool has_now = old == before.end() || (now != after.end() && now->at <= old->at);
        const bool gap = has_old && old->kind == Boundary::Kind::gap;
        const bool stays = has_old && has_now && old->kind == now->kind &&
                           (gap || !edits_.differ(*stored_[old->row], *versions[now->row]));
        if (stays && old->period != now->period)
            journal.touch_boundary(stored_[old->row]->key, old->at);
        if (has_old && !stays)
            journal.remove_boundary(*stored_[old->row], gap, survivor);
        if (has_now && !stays)
            journal.add_boundary(versions[now->row]->key, now->at);
        old += has_old;
        now += has_now;
    }
}

std::optional<Settled> Timeline::write(bool hold_open) {
    // A version whose start has moved keeps its id, which may be the usual one of a new version.
    for (auto &[version, row] : settled)
        if (!row && version.id.isnull)
            for (version.id = pg::present(edits_.usual_id(version)); with_id(version.id);)
                version.id.value = DirectFunctionCall1(md5_text, version.id.value);
    if (edits_.journal)
        tell(*edits_.journal);
    for (int row = 0; row < stored_.size(); row++)
        if (!taken_[row]) {
            tally.removed++;
            edits_.remove(*stored_[row]);
        }
    tally.removed -= tally.merged;
    for (const Settled &each : settled) {
        const Period &period = each.version.period;
        if (each.row && period.end > each.row->period.end)
            (period.open ? tally.reopened : tally.extended)++;
        if (hold_open && period.open && &each == &settled.back())
            return each;
        edits_.put(each.version, each.row);
    }
    return std::nullopt;
}

} // namespace scd2::store
