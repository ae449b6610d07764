// Editing a key's past.
//
// A key's timeline is a row of boundaries: at each, a version starts or the key is deleted. A version lasts
// until the next one. An edit drops some boundaries and adds others, and settle() works out what follows from
// that.
//
// To undo the run that saw "?", drop its boundary. The second "a" then follows an equal version, and merges:
//
//     stored    a from 1    ? from 2    a from 3    deleted at 4
//     edit                  dropped
//     settled   a from 1 to 4                       deleted at 4
//
// A late event adds one. If an event that changed nothing came after it, that adds one too, with what was
// stored:
//
//     stored    a from 1                (a at 5 left no version)
//     edit                  b from 3    a from 5
//     settled   a from 1    b from 3    a from 5
#pragma once

#include "rules/period.h"

#include <span>

namespace scd2::rules {

struct Boundary {
    enum class Kind { version, tombstone, gap };
    enum class Fate {
        kept,
        dropped, // by the edit, or because it is a deletion with nothing to delete
        merged,  // into the one before it, which says the same
    };

    Time at;
    Kind kind;
    int row = -1; // the caller's number for it
    bool added = false;
    Fate fate = Fate::kept;

    // Set by settle() for those that are kept: the period, and the `row` whose values it is to have.
    Period period{};
    int values = row;

    bool is_kept() const { return fate == Fate::kept; }
};

// Gives each boundary that is kept its period.
inline void measure(std::span<Boundary> timeline) {
    Boundary *last = nullptr;
    for (Boundary &next : timeline)
        if (next.is_kept()) {
            if (last)
                last->period = Period::between(last->at, next.at);
            next.period = {next.at};
            last = &next;
        }
}

// Removes the boundaries that the edit has made needless, and measures the rest. One that is not added, and
// whose predecessor stays the same, is left alone: equal neighbours may be meant. same(a, b) says whether two
// rows make one version. That has the earlier's values, unless `later_wins` and the later one is not added.
template <class Same>
void settle(std::span<Boundary> timeline, Same same, bool later_wins = false) {
    using enum Boundary::Kind;
    using enum Boundary::Fate;
    Boundary *last = nullptr; // that is kept
    bool disturbed = false;
    for (Boundary &next : timeline) {
        const bool live = last && last->kind == version;
        if (next.is_kept() && (disturbed || next.added)) {
            if (next.kind != version && !live)
                next.fate = last && last->kind == tombstone ? merged : dropped;
            else if (next.kind == tombstone)
                next.values = last->values;
            else if (next.kind == version && live && same(last->values, next.row)) {
                next.fate = merged;
                last->values = later_wins && !next.added ? next.row : last->values;
            }
        }
        if (!next.is_kept()) {
            // After a merge of versions, what comes next follows the same values as before.
            disturbed = next.added ? disturbed : next.fate != merged || next.kind != version;
            continue;
        }
        last = &next;
        disturbed = next.added || (disturbed && next.kind == gap);
    }
    measure(timeline);
}

} // namespace scd2::rules
