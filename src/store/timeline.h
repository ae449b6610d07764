// One key's versions as the boundaries of rules/timeline.h, and the edits that follow from changing those.
#pragma once

#include "rules/timeline.h"
#include "store/edits.h"

namespace scd2::store {

// Of stored versions.
struct Tally {
    int64 removed = 0;
    int64 extended = 0;
    int64 reopened = 0;
    int64 merged = 0;
};

class Timeline {
public:
    // The versions have the columns of the edits. Those that were never valid are left alone.
    explicit Timeline(std::span<Version> versions);

    void drop_if(pg::Callback<bool(Time)> is_dropped);
    void settle(pg::Callback<bool(const Version &, const Version &)> same, bool later_wins, Edits &edits,
                Tally &tally);

private:
    std::span<Version> versions_;
    pg::Vec<rules::Boundary> boundaries_;
};

} // namespace scd2::store
