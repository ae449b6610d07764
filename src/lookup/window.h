// The moments in (since, until], and the versions that start or end at one of them.
#pragma once

#include "lookup/source.h"

namespace scd2::lookup {

// Versions that both start and end in a window. They were valid at neither of its bounds.
enum class Brief { selected, left_out };

class Window {
public:
    // A null time is no bound. Raises 22023 if `since` is after `until`.
    Window(const Source &source, const char *since, const char *until, Brief brief);

    // Without `since` that includes -infinity, where first versions may start.
    bool contains(Timestamp time) const { return (time > since_ || !has_since_) & (time <= until_); }

    // The condition on a version of the table as t.
    const char *sql() const;
    // The same test, for times on the table's scale. It only spares versions the evaluation of sql().
    bool selects(Timestamp start, std::optional<Timestamp> end) const {
        bool starts = contains(start);
        bool ends = end && contains(*end) && end != source_.history.open_end;
        return brief_ == Brief::selected ? starts || ends : starts != ends;
    }
    // Whether every version up to `until` is selected.
    bool selects_whole_past() const { return !has_since_ && brief_ == Brief::selected; }

private:
    const char *bound_sql(Timestamp time, table::Meta column) const;
    const char *contains_sql(table::Meta column) const;

    const Source &source_;
    Brief brief_;
    bool has_since_;
    Timestamp since_;
    Timestamp until_;
};

} // namespace scd2::lookup
