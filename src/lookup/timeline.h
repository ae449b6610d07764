// Finding the changes between versions that arrive in order of key and time.
#pragma once

#include "lookup/json.h"
#include "lookup/source.h"
#include "table/key_reader.h"

namespace scd2::lookup {

// Times are on the table's scale.
struct Version {
    Datum row; // of the table's row type
    NullableDatum *values;
    NullableDatum *key;
    Timestamp start;
    std::optional<Timestamp> end;
};

// One or both of the versions are there.
struct Change {
    const Version *before;
    const Version *after;
};

class Timeline {
public:
    // Called for each version with the one before it, or null for a key's first; then for its last, with
    // null.
    using Step = pg::Callback<void(const Version *previous, const Version *next)>;

    explicit Timeline(const Source &source);

    // Takes the next tuple of the table's row type.
    void add(HeapTupleData tuple, Step step);
    void finish(Step step);

    // These are for use during a step.
    // "insert", "update" or "delete", as text.
    Datum kind(const Change &change) const { return kinds_[!change.before ? 0 : change.after ? 1 : 2]; }
    // The key, as a jsonb object. Call it under the key's fixed_text.
    Datum key(const Change &change) const;
    // Calls `each` with the position in columns() of every column that differs. A missing version is all
    // NULL.
    template <class Each>
    void compare(const Change &change, Each each) const {
        for (int i = 0; i < equalities_.size(); i++) {
            auto value = [i](const Version *version) {
                return version ? version->values[i] : pg::null_value;
            };
            if (!equalities_[i](value(change.before), value(change.after)))
                each(i);
        }
    }

    // The columns that are not meta columns.
    const pg::Columns &columns() const { return columns_; }

private:
    // A version is needed for two steps, so two places take turns.
    struct Place {
        Version version;
        pg::Scratch memory;
    };

    bool have_same_key(const Version &a, const Version &b) const;
    const Version *hold(HeapTupleData tuple);

    const Source &source_;
    pg::Columns columns_;
    pg::Vec<pg::Equality> equalities_;
    Oid end_type_;
    pg::Row view_;
    std::array<Datum, 3> kinds_;

    table::KeyReader key_of_;
    pg::Vec<pg::Equality> key_equalities_;
    TupleTableSlot *key_;
    pg::Vec<ToJson> key_to_json_;

    std::array<Place, 2> places_{};
    const Version *previous_ = nullptr;
};

// Splits a step into what happened: an update, or else a deletion and an insertion, of which either may be
// missing. Versions that overlap, as dbt can leave them, count as an update.
template <class Each>
void for_each_change(const Version *previous, const Version *next, Each each) {
    if (previous && next && (!previous->end || *previous->end >= next->start))
        return each(Change{previous, next}, next->start);
    if (previous && previous->end)
        each(Change{previous, nullptr}, *previous->end);
    if (next)
        each(Change{nullptr, next}, next->start);
}

} // namespace scd2::lookup
