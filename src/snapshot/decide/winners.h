// Going through the candidates' source rows, and picking the one that counts among those that compete.
#pragma once

#include "pg/progress.h"
#include "snapshot/decide/comparer.h"
#include "snapshot/find/candidates.h"

namespace scd2::snapshot {

struct Winner {
    pg::Values row;    // staged
    int64 competitors; // itself included
    bool undecided;    // which makes it a duplicate key
    bool more;         // the key has later events
};

class Winners {
public:
    Winners(const Plan &plan, Candidates &candidates, pg::Progress &progress);

    // The row that the next call starts from, as far as its updated_at, or null at the end.
    const TupleTableSlot *peek() const { return rows_.current(); }
    // A winner stays valid for as long as `is_held` says so, which it may of two at most. `each` hears of
    // every row.
    Winner next(pg::Callback<bool(pg::Values)> is_held, pg::Callback<void(pg::Values)> each);
    // A copy of the last winner's row in the current memory context.
    pg::Values copy() const;
    // Raises 23505 if it is undecided.
    void check(const Winner &winner) const;

private:
    bool are_alike(pg::Values a, pg::Values b) const;

    const Plan &plan_;
    const SourceFields &fields_;
    exec::Sorter &rows_;
    pg::Progress &progress_;
    const Comparer comparer_;
    std::array<TupleTableSlot *, 3> buffers_;
    TupleTableSlot *leader_ = nullptr;
};

// What to tell the user about a duplicate key in the source.
const char *duplicate_key_hint(OnDuplicate policy);

} // namespace scd2::snapshot
