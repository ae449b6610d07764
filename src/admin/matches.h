// The versions that meet a user's condition, and then all versions of their keys.
#pragma once

#include "admin/call.h"
#include "store/key_list.h"

namespace scd2::admin {

class Matches {
public:
    // The condition is over all of the table's columns. Versions have the columns of the edits.
    Matches(const store::Edits &edits, const char *condition);

    // Those that the condition uses.
    pg::Columns columns_used() const {
        return condition_.columns_used().map([&](int i) { return edits_.history.all_columns[i]; });
    }
    // Its name for the table.
    const char *alias() const { return alias_; }
    // Adds the rows of `from`, which has the table's columns, that also meet `filter`. `values` is SQL for
    // each of the edits' columns, and null for one that is taken as it is. `adjust` may then change them.
    // Only a match from the table itself is_stored().
    void add(const char *from, const char *filter, const pg::Strings &values = {},
             pg::Callback<void(pg::Values)> adjust = keep);

    // Hands over each key's matches and its stored versions, in a memory context that is reset afterwards.
    void
    each_key(pg::Callback<void(const pg::Vec<Version> &matches, const pg::Vec<Version> &stored)> handler);

private:
    static inline const auto keep = [](pg::Values) {};

    const store::Edits &edits_;
    const char *alias_;
    pg::Expression condition_;
    store::VersionSort matches_;
};

} // namespace scd2::admin
