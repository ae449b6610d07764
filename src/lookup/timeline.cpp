#include "lookup/timeline.h"

namespace scd2::lookup {

void Timeline::add(HeapTupleData tuple, Handler handler) {
    Version *next = reader_.read(tuple);
    if (!next)
        return;
    if (!valid_.empty() && !reader_.have_same_key(*valid_.last(), *next))
        finish(handler);
    end_versions(next->start, handler);

    const Version *current = valid_.empty() ? nullptr : valid_.last();
    // Of versions that start together, the first lasts longest.
    if (current && current->start == next->start)
        return reader_.release(next);
    handler({{current, next}, next->start, next->end});
    drop_ending_by(next->end);
    valid_.push(next);
}

void Timeline::finish(Handler handler) {
    end_versions(std::nullopt, handler);
    drop_ending_by(std::nullopt);
}

// Those that end before the key's next version starts, or at all if it has none.
void Timeline::end_versions(std::optional<Timestamp> next_start, Handler handler) {
    while (!valid_.empty()) {
        const std::optional<Timestamp> end = valid_.last()->end;
        if (!end || (next_start && *end >= *next_start))
            return;
        Version *ended = valid_.pop();
        const Version *survivor = valid_.empty() ? nullptr : valid_.last();
        handler({{ended, survivor}, *end, survivor ? survivor->end : next_start});
        reader_.release(ended);
    }
}

// Without a time, all of them.
void Timeline::drop_ending_by(std::optional<Timestamp> time) {
    while (!valid_.empty() && (!time || valid_.last()->ends_by(*time)))
        reader_.release(valid_.pop());
}

} // namespace scd2::lookup
