// Keeping the session's settings away from what must not depend on them.
#pragma once

#include "pg/memory.h"

extern "C" {
#include "pgtime.h"
}

namespace scd2::pg {

// Lasts until the caller's GUC nest level ends.
void set_for_now(const char *name, const char *value);

// Runs `body` with only pg_catalog on the search_path, in UTC and with fixed output formats. For generated
// SQL that holds no text of the user's and fires none of their triggers.
void with_fixed_settings(Callback<void()> body);

// Fixes only how times, floats and bytea are read and printed, but is cheap enough for every row.
void with_fixed_output(Callback<void()> body, pg_tz *zone = nullptr);

// Runs `body` as `role`, with fixed settings.
void as_role(Oid role, Callback<void()> body);

// The zone that SET TimeZone would take this text for.
pg_tz *find_zone(const char *name);

} // namespace scd2::pg
