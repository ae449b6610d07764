// Where the extension is installed, and who owns it.
#pragma once

#include "pg/server.h"

namespace scd2::table {

constexpr const char *internal_schema = "scd2_internal";

struct Extension {
    Oid schema; // of what users call
    Oid owner;
    const char *version;

    // Raises 55000 unless the database has the version that this library is for. Another version's calls have
    // other arguments, so each entry point starts here.
    static Extension current();

    // Whatever its version. Backups must go on while an update is pending.
    static Extension installed();

    // The quoted schema of the run log's tables.
    const char *log_schema() const;
};

} // namespace scd2::table
