// Versions copied into memory, and the description of a change from one to another.
#pragma once

#include "lookup/table.h"
#include "store/key_json.h"
#include "store/reader.h"

namespace scd2::lookup {

// A copy of a version, which stays valid until it is released.
struct HeldVersion : store::Version {
    Datum row; // of the table's row type
    pg::Scratch memory;

    std::optional<Timestamp> end() const { return period.open ? std::nullopt : std::optional(period.end); }
};

// One or both of the versions are there.
struct Change {
    const HeldVersion *before;
    const HeldVersion *after;
};

class VersionPool {
public:
    explicit VersionPool(const Table &target);

    // Copies a tuple of the table's row type. Null if it was never valid, as dbt can leave some.
    HeldVersion *read(HeapTupleData tuple);
    // Lets its memory be used for another.
    void release(HeldVersion *version);

    bool have_same_key(const HeldVersion &a, const HeldVersion &b) const;
    // "insert", "update" or "delete", as text.
    Datum kind(const Change &change) const { return kinds_[!change.before ? 0 : change.after ? 1 : 2]; }
    // As a jsonb object.
    Datum key(const Change &change) const {
        return key_json_((change.before ? change.before : change.after)->key).value;
    }
    // Calls `each` with the position in columns() of every column that differs. A missing version is all
    // NULL.
    template <class Each>
    void compare(const Change &change, Each each) const {
        for (int i = 0; i < equalities_.size(); i++)
            if (differs(change, i))
                each(i);
    }
    // A column that is NULL only because the source no longer has it has not changed.
    bool differs(const Change &change, int column) const {
        const NullableDatum before = change.before ? change.before->values[column] : pg::null_value;
        const NullableDatum after = change.after ? change.after->values[column] : pg::null_value;
        return !equalities_[column](before, after) &&
               !(after.isnull && change.after && change.after->period.start > lost_after(column));
    }

    // The columns that are not meta columns.
    const pg::Columns &columns() const { return columns_; }

private:
    HeldVersion *take_spare();
    // Infinity for a column that the source has.
    Timestamp lost_after(int column) const;

    const Table &target_;
    MemoryContext context_ = CurrentMemoryContext;
    pg::Columns columns_;
    pg::Vec<pg::Equality> equalities_;
    store::Reader reader_;
    exec::Row view_;
    std::array<Datum, 3> kinds_;
    pg::Vec<HeldVersion *> spare_;
    pg::Vec<pg::Equality> key_equalities_;
    store::KeyJson key_json_;
    mutable pg::Vec<Timestamp> lost_after_; // for each column, once one is needed
};

} // namespace scd2::lookup
