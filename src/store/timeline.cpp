#include "store/timeline.h"

namespace scd2::store {

using rules::Boundary;

Timeline::Timeline(std::span<Version> versions) : versions_(versions) {
    // Where dbt left overlaps, the version that a run closed is the last to end.
    std::ranges::sort(versions, {}, [](const Version &version) {
        return std::pair(version.period.end, version.period.start);
    });
    for (size_t row = 0; row < versions.size(); row++) {
        const Version &version = versions[row];
        if (!version.period.is_sound())
            continue;
        if (!boundaries_.empty() && boundaries_.last().at == version.period.start)
            boundaries_.pop();
        boundaries_.push({version.period.start,
                          version.tombstone ? Boundary::Kind::tombstone : Boundary::Kind::version,
                          static_cast<int>(row)});
        boundaries_.push({version.period.end, Boundary::Kind::gap});
    }
    if (!boundaries_.empty() && boundaries_.last().at == rules::infinity)
        boundaries_.pop();
}

void Timeline::drop_if(pg::Callback<bool(Time)> is_dropped) {
    for (Boundary &boundary : boundaries_)
        if (is_dropped(boundary.at))
            boundary.fate = Boundary::Fate::dropped;
}

void Timeline::settle(pg::Callback<bool(const Version &, const Version &)> same, bool later_wins,
                      Edits &edits, Tally &tally) {
    rules::settle(
        std::span(boundaries_.begin(), boundaries_.end()),
        [&](int a, int b) { return same(versions_[a], versions_[b]); }, later_wins);
    for (const Boundary &boundary : boundaries_) {
        if (boundary.row < 0)
            continue;
        const Version &version = versions_[boundary.row];
        if (!boundary.is_kept()) {
            (boundary.fate == Boundary::Fate::merged ? tally.merged : tally.removed)++;
            edits.remove(version);
            continue;
        }
        Change change;
        // Where versions overlap, the next boundary may lie within this one's period.
        if (boundary.period.end > version.period.end) {
            change.end = boundary.period.end;
            (boundary.period.end == rules::infinity ? tally.reopened : tally.extended)++;
        }
        if (boundary.values != boundary.row)
            change.values = versions_[boundary.values].values;
        if (change.end || change.values)
            edits.change(version, change);
    }
}

} // namespace scd2::store
