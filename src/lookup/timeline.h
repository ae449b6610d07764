// Finding every change among versions that arrive as OrderedVersions gives them.
//
// dbt can leave a key's versions overlapping. Of those that are valid at a moment, the one that started last
// then counts, and a key is deleted only when none is left.
#pragma once

#include "lookup/version.h"

namespace scd2::lookup {

struct Event {
    Change change;
    Timestamp time;
    std::optional<Timestamp> until; // the new version's end, or when a deleted key returns
};

class Timeline {
public:
    using Handler = pg::Callback<void(const Event &)>;

    explicit Timeline(VersionReader &reader) : reader_(reader) {}

    void add(HeapTupleData tuple, Handler handler);
    void finish(Handler handler);

private:
    void end_versions(std::optional<Timestamp> next_start, Handler handler);
    void drop_ending_by(std::optional<Timestamp> time);

    VersionReader &reader_;
    // The key's version that counts comes last, after any that will outlast it.
    pg::Vec<Version *> valid_;
};

} // namespace scd2::lookup
