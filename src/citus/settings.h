// Making the workers read, compute and print as the caller's session does. Citus passes no setting on.
#pragma once

#include "pg/memory.h"

namespace scd2::citus {

// Citus converts the text in binary rows as if they came from the client, or went to it. Not within `body`.
void in_database_encoding(pg::Callback<void()> body);

// Citus prints a statement's constants in the session's formats, and workers read them in their own. Within
// `body`, they are printed in formats that cannot be misread. Input is read as before. It implies the above.
void with_portable_constants(pg::Callback<void()> body);

// Within `body`, the workers print in those formats too, and otherwise have the settings that are now in
// force here. It implies in_database_encoding() and with_retry_after_moves(), and costs round trips.
void with_shared_settings(pg::Callback<void()> body);

// The same, with pg::with_fixed_settings() here and there.
void with_fixed_settings(pg::Callback<void()> body);

// A condition that is true, and has a worker send its query's result in those formats, with no round trip.
const char *portable_result_sql();

} // namespace scd2::citus
