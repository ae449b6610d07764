// Guards stop a run that is valid but looks like an accident.
#pragma once

#include "snapshot/call.h"

namespace scd2::snapshot {

// What a run is about to do, in keys.
struct Impact {
    int64 source_rows = 0;
    int64 live = 0;
    int64 live_in_scope = 0; // of delete_scope
    int64 missing = 0;       // deleted for being absent from the source
    int64 updated = 0;
};

// A guard that trips raises 23000. In a dry run it warns instead, and under force it is only noted.
class Guards {
public:
    explicit Guards(const Call &call) : call_(call) {}

    void check_new_name(const RangeVar *name);
    // `target` is invalid for a new table.
    void check_source_is_no_history(List *relations, Oid target);
    void check_impact(const Impact &impact, const char *table);

    bool were_forced() const { return forced_; }

private:
    void trip(const char *message, const char *hint);

    const Call &call_;
    bool forced_ = false;
};

} // namespace scd2::snapshot
