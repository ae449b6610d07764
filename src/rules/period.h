// When a version is valid.
#pragma once

#include <cstdint>
#include <limits>

namespace scd2::rules {

// Microseconds on the scale of the table's time columns.
using Time = std::int64_t;
constexpr Time minus_infinity = std::numeric_limits<Time>::min();
constexpr Time infinity = std::numeric_limits<Time>::max();

// From `start` up to, but not including, `end`.
struct Period {
    Time start = minus_infinity;
    Time end = infinity;
    bool dated = true; // false if the stored start is NULL, as dbt can leave it
    bool open = true;

    static Period between(Time start, Time end) { return {start, end, true, false}; }

    // Whether there is any moment at which it is valid.
    bool is_sound() const { return dated && start < end; }
    bool ends_by(Time time) const { return !open && end <= time; }
    bool operator==(const Period &) const = default;
};

} // namespace scd2::rules
