// Guards stop a call that is valid but looks like an accident.
#pragma once

#include "pg/server.h"

namespace scd2::table {

// Ratios of fewer keys mean little.
constexpr int64 least_keys = 20;

inline bool is_nearly_all(int64 part, int64 whole) {
    return whole >= least_keys && part * 10 >= whole * 9;
}

struct Guard {
    static constexpr const char *way_past = "If this is intended, pass force => true.";

    bool force;
    bool dry_run;
    bool was_forced = false;

    // Raises 23000. In a dry run it warns instead, and under force it is only noted. `remedy` may end in SQL.
    void trip(const char *message, const char *remedy) {
        const char *hint = std::string_view(remedy).ends_with(';') ? psprintf("%s %s", way_past, remedy)
                                                                   : psprintf("%s %s", remedy, way_past);
        if (force)
            was_forced = true;
        else
            ereport(dry_run ? WARNING : ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
                    errmsg_internal("%s", message), errhint("%s", hint));
    }
};

} // namespace scd2::table
