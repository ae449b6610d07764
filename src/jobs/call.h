// The ordinary call that a job makes for one of its tables.
#pragma once

#include "jobs/names.h"

namespace scd2::jobs {

// Runs `body` under the settings that the definition was made under, and keeps it from switching roles.
void as_defined(const Definition &definition, pg::Callback<void()> body);

// Keeps the warnings of `body` from the client and the log, for a call that will be made again.
void quietly(pg::Callback<void()> body);

enum class Lost { fails, forgotten };

// Finds the source's excluded columns under their present names, and notes them in `table`, in `lasting`
// memory. A pattern's exclude_cols apply to the tables that have them.
void follow_excluded_columns(TrackedTable &table, Lost lost, MemoryContext lasting);

// For snapshot::Run.
pg::NamedArguments call_for(const TrackedTable &table, bool dry_run, bool force);

// The message, detail and hint in one text.
const char *describe(const ErrorData &error);

} // namespace scd2::jobs
