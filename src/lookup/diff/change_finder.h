// Finding every change among versions that arrive as OrderedVersions gives them.
//
// dbt can leave a key's versions overlapping. Of those that are valid at a moment, the one that started last
// then counts, and a key is deleted only when none is left:
//
//     x  [1--------------9)      insert x at 1, update to y at 3, update back to x at 5, delete at 9
//     y      [3--5)
#pragma once

#include "lookup/diff/version_pool.h"

namespace scd2::lookup {

struct DatedChange {
    Change change;
    Timestamp time;
    std::optional<Timestamp> until; // the new version's end, or when a deleted key returns
};

class ChangeFinder {
public:
    using Handler = pg::Callback<void(const DatedChange &)>;

    explicit ChangeFinder(VersionPool &pool) : pool_(pool) {}

    void add(HeapTupleData tuple, Handler handler);
    void finish(Handler handler);

private:
    void end_versions(std::optional<Timestamp> next_start, Handler handler);
    void drop_ending_by(std::optional<Timestamp> time);

    VersionPool &pool_;
    // The key's valid versions. The last one counts, and each ends later than the one after it.
    pg::Vec<HeldVersion *> valid_;
};

} // namespace scd2::lookup
