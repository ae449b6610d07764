// One key's versions as the boundaries of rules/timeline.h, and the edits that follow from changing those.
#pragma once

#include "rules/timeline.h"
#include "store/edits.h"

namespace scd2::store {

// What became of the stored versions.
struct Tally {
    int64 removed = 0;
    int64 extended = 0;
    int64 reopened = 0;
    int64 merged = 0;

    void operator+=(const Tally &other) {
        *this = {removed + other.removed, extended + other.extended, reopened + other.reopened,
                 merged + other.merged};
    }
};

// A version as it is to be, and the row that will hold it if that is there already.
struct Settled {
    Version version;
    std::optional<Version> row;
};

// Ask and edit, then settle, then write. It lives in the current memory context.
class Timeline {
public:
    using Same = pg::Callback<bool(const Version &earlier, const Version &later)>;

    // The versions have the columns of the edits. Those that were never valid are left alone.
    Timeline(std::span<Version> stored, Edits &edits);

    // These answer for the stored versions. Unless they are sound, which means that none overlap, only
    // drop_if() is safe.
    bool is_sound() const { return sound_; }
    const Version *first() const { return stored_.empty() ? nullptr : &rows_[0]; }
    std::optional<Time> last_boundary() const;
    // The boundary at or before the time, if any.
    std::optional<Time> boundary_by(Time time) const;
    Time boundary_after(Time time) const;
    // Null if the key did not exist then.
    const Version *live_at(Time time) const;
    const Version *with_id(NullableDatum id) const;

    // Before anything else: the first version is to start at this later time.
    void delay_first(Time start);
    enum class Kind { insert, update, remove };
    void drop_if(pg::Callback<bool(Time, Kind)> is_dropped);
    // Starts the version at period.start, in place of any boundary there. Unless it has an id, it gets that
    // one's.
    void put(const Version &version);
    void put_gap(Time time);

    // Merges and drops what the edit has made needless. Without `same`, all stays as it was given.
    void settle(const Same *same, bool later_wins = false);
    // After that, in order of time. The caller may move the first one's start earlier, or drop leading ones
    // that have no row.
    std::span<Settled> settled;
    // Whether something that was put at this time has remained, or has replaced a stored boundary.
    bool changed_at(Time time) const;
    // Adds the edits. With `hold_open`, an open version is returned for the caller to put().
    std::optional<Settled> write(bool hold_open = false);

    Tally tally;

private:
    const rules::Boundary *in_force(Time time) const;
    void merge_added();
    int number_with_id(NullableDatum id) const;
    const Version *take_row_for(const Version &added);
    void tell(Journal &journal) const;

    Edits &edits_;
    pg::Vec<const Version *> stored_;
    pg::Vec<Version> rows_; // copies of those, and then the added ones
    pg::Vec<rules::Boundary> boundaries_;
    pg::Vec<rules::Boundary> added_;
    mutable pg::Vec<std::pair<uint64, int>> by_id_; // made on first use
    bool *taken_;                                   // for each stored version, whether its row is used
    bool sound_ = true;
};

} // namespace scd2::store
