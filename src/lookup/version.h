// A version in memory, and what is said about a change from one to another.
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
    pg::Scratch memory;

    bool ends_by(Timestamp time) const { return end && *end <= time; }
};

// One or both of the versions are there.
struct Change {
    const Version *before;
    const Version *after;
};

class VersionReader {
public:
    explicit VersionReader(const Source &source);

    // Copies a tuple of the table's row type. Null if it was never valid, as dbt can leave some.
    Version *read(HeapTupleData tuple);
    // Lets its memory be used for another.
    void release(Version *version);

    bool have_same_key(const Version &a, const Version &b) const;
    // "insert", "update" or "delete", as text.
    Datum kind(const Change &change) const { return kinds_[!change.before ? 0 : change.after ? 1 : 2]; }
    // As a jsonb object.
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
    Version *take_spare();
    std::optional<Timestamp> time_in(int column, Oid type);

    const Source &source_;
    MemoryContext context_ = CurrentMemoryContext;
    pg::Columns columns_;
    pg::Vec<pg::Equality> equalities_;
    Oid start_type_;
    Oid end_type_;
    pg::Row view_;
    std::array<Datum, 3> kinds_;
    pg::Vec<Version *> spare_;

    table::KeyReader key_of_;
    pg::Vec<pg::Equality> key_equalities_;
    TupleTableSlot *key_;
    pg::Vec<ToJson> key_to_json_;
};

} // namespace scd2::lookup
