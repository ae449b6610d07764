#include "rules/repair.h"

#include <algorithm>
#include <tuple>

namespace scd2::rules {
namespace {

void examine(Mend &mend, bool null_key) {
    if (!mend.mended.dated && mend.updated_at) {
        mend.mended.start = *mend.updated_at;
        mend.mended.dated = true;
    }
    if (null_key)
        mend.removal = "it has no key";
    else if (!mend.mended.dated)
        mend.removal = "it has no start";
    else if (!mend.mended.is_sound())
        mend.removal = "it does not start before it ends";
}

// Of versions with one start, the first in this order keeps it: the shortest, the newest, the last stored.
bool precedes(const Mend *a, const Mend *b) {
    return std::tie(a->mended.start, a->mended.end, b->updated_at, b->position) <
           std::tie(b->mended.start, b->mended.end, a->updated_at, a->position);
}

// Moves the start past all placed versions that start before its end. Returns its place among them.
size_t find_rest(Mend &mend, std::span<Mend *> placed) {
    auto start_of = [](const Mend *other) { return other->mended.start; };
    const size_t place = std::ranges::lower_bound(placed, mend.mended.end, {}, start_of) - placed.begin();
    const Time free_from = place > 0 ? placed[place - 1]->mended.end : minus_infinity;
    if (free_from >= mend.mended.end)
        mend.removal = "another version holds its period";
    else
        mend.mended.start = std::max(mend.mended.start, free_from);
    return place;
}

} // namespace

void repair(std::span<Mend *> versions, bool null_key, std::span<Mend *> room) {
    for (Mend *mend : versions)
        examine(*mend, null_key);
    std::span sound(versions.begin(), std::partition(versions.begin(), versions.end(),
                                                     [](Mend *mend) { return !mend->removal; }));
    std::ranges::sort(sound, precedes);
    // The key is live, so its newest open version must stay open even if a closed one starts later.
    Time current_start = minus_infinity;
    for (const Mend *mend : sound)
        if (mend->mended.open)
            current_start = mend->mended.start;

    const auto placed = room.begin();
    const auto displaced = room.begin() + versions.size();
    auto placed_end = placed;
    auto displaced_end = displaced;
    for (Mend *mend : sound) {
        const Period &period = mend->mended;
        Period *previous = placed_end == placed ? nullptr : &placed_end[-1]->mended;
        const bool overtaken =
            period.open && period.start == current_start && sound.back()->mended.start > period.start;
        if (overtaken || (previous && previous->start == period.start)) {
            *displaced_end++ = mend;
            continue;
        }
        if (previous && previous->end > period.start)
            *previous = Period::between(previous->start, period.start);
        *placed_end++ = mend;
    }

    std::sort(displaced, displaced_end, [](const Mend *a, const Mend *b) {
        if (a->mended.end != b->mended.end)
            return a->mended.end < b->mended.end;
        return a->mended.start != b->mended.start ? a->mended.start > b->mended.start : precedes(a, b);
    });
    for (Mend *mend : std::span(displaced, displaced_end))
        if (const size_t place = find_rest(*mend, {placed, placed_end}); !mend->removal) {
            *placed_end++ = mend;
            std::rotate(placed + place, placed_end - 1, placed_end);
        }
}

} // namespace scd2::rules
