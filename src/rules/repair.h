// Giving a key's faulty versions periods that do not overlap. docs/operating.md states the rules.
//
// A version ends where a later one starts. Of versions that start together the shortest keeps that start, and
// each other gets what is left of its period. So a row that dbt brought back follows its own deletion:
//
//     stored    a from 1 to 3    a from 1, open    b from 2, open
//     mended    a from 1 to 2    removed           b from 2, open
//
//     stored    a from 1 to 3    a from 1, open
//     mended    a from 1 to 3    a from 3, open
#pragma once

#include "rules/period.h"

#include <array>
#include <optional>
#include <span>

namespace scd2::rules {

// What is to become of one version.
struct Mend {
    Period stored;
    std::optional<Time> updated_at;
    std::array<std::uint32_t, 3> position{}; // higher for a version that is stored later
    Period mended = stored;
    const char *removal = nullptr; // why it goes, if it does

    bool moves() const { return !stored.dated || mended.start != stored.start; }
};

// Mends all versions of one key. `room` is for twice as many pointers. Both get reordered.
void repair(std::span<Mend *> versions, bool null_key, std::span<Mend *> room);

} // namespace scd2::rules
