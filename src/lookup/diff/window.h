// The period (since, until], and which versions matter to it.
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// Whether to select a version that both starts and ends in the window. scd2_diff() has no use for one.
enum class Brief { selected, left_out };

// Times are on the table's scale, and an open version has no end. It holds no pointer, so workers can have a
// copy.
class Window {
public:
    using End = std::optional<Timestamp>;

    // A null time is no bound. Raises 22023 if `since` is after `until`.
    Window(const Table &target, const char *since, const char *until, Brief brief);

    bool has_since() const { return has_since_; }
    // Without `since` that includes -infinity, where first versions may start.
    bool contains(Timestamp time) const { return (time > since_ || !has_since_) & (time <= until_); }
    bool is_valid_at_since(Timestamp start, End end) const {
        return has_since_ && is_valid(start, end, since_);
    }
    bool is_valid_at_until(Timestamp start, End end) const { return is_valid(start, end, until_); }

    // A selected version starts or ends in the window.
    bool selects(Timestamp start, End end) const {
        bool starts = contains(start);
        bool ends = end && contains(*end);
        return brief_ == Brief::selected ? starts || ends : starts != ends;
    }
    // A spanning version is valid throughout the window. It matters only if a selected version overlaps it.
    bool is_spanned(Timestamp start, End end) const {
        return is_valid_at_since(start, end) && is_valid_at_until(start, end);
    }
    // Whether every version up to `until` is selected.
    bool selects_whole_past() const { return !has_since_ && brief_ == Brief::selected; }

    // Conditions on a version of the table as t. Selected and spanning versions both overlap.
    const char *selected_sql(const Table &target) const;
    const char *spanning_sql(const Table &target) const;
    const char *overlapping_sql(const Table &target) const;

private:
    static bool is_valid(Timestamp start, End end, Timestamp time) {
        return start <= time && (!end || *end > time);
    }

    const char *contains_sql(const Table &target, table::Meta column) const;

    Brief brief_;
    bool has_since_;
    Timestamp since_;
    Timestamp until_;
};

} // namespace scd2::lookup
