#include "lookup/diff/change_finder.h"

namespace scd2::lookup {

void ChangeFinder::add(HeapTupleData tuple, Handler handler) {
    HeldVersion *next = pool_.read(tuple);
    if (!next)
        return;
    if (!valid_.empty() && !pool_.have_same_key(*valid_.last(), *next))
        finish(handler);
    end_versions(next->period.start, handler);

    const HeldVersion *current = valid_.empty() ? nullptr : valid_.last();
    // Versions that start together arrive with the longest first, and that one counts.
    if (current && current->period.start == next->period.start)
        return pool_.release(next);
    handler({{current, next}, next->period.start, next->end()});
    drop_ending_by(next->end());
    valid_.push(next);
}

void ChangeFinder::finish(Handler handler) {
    end_versions(std::nullopt, handler);
    drop_ending_by(std::nullopt);
}

// Reports the versions that end before the key's next one starts. Without a next one, all that have an end.
void ChangeFinder::end_versions(std::optional<Timestamp> next_start, Handler handler) {
    while (!valid_.empty()) {
        const std::optional<Timestamp> end = valid_.last()->end();
        if (!end || (next_start && *end >= *next_start))
            return;
        HeldVersion *ended = valid_.pop();
        const HeldVersion *survivor = valid_.empty() ? nullptr : valid_.last();
        handler({{ended, survivor}, *end, survivor ? survivor->end() : next_start});
        pool_.release(ended);
    }
}

// Forgets the versions that end by then, or all of them if no time is given.
void ChangeFinder::drop_ending_by(std::optional<Timestamp> time) {
    while (!valid_.empty() && (!time || valid_.last()->period.ends_by(*time)))
        pool_.release(valid_.pop());
}

} // namespace scd2::lookup
