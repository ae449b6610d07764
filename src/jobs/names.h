// The names of jobs, tables and patterns.
#pragma once

#include "runlog/jobs.h"

namespace scd2::jobs {

using runlog::Definition;
using runlog::TrackedTable;

// The call's `job`, or the default.
const char *job_in(const pg::NamedArguments &arguments);
[[noreturn]] void refuse_unknown_job(const char *job);

// The schema in `schema.*`, or null for any other text.
const char *schema_of_pattern(const char *text);
const char *pattern_of(const char *schema);
bool is_pattern(const Definition &definition);

// Splits a stored name.
RangeVar *parts_of(const char *name);
// The relation that has a stored name now, whatever the caller's rights, or InvalidOid.
Oid relation_named(const char *name);
// The qualified name, or null if the relation is gone.
const char *name_of(Oid relid);
// The relation and all that lies below it: partitions, or tables that inherit. It locks nothing.
pg::Vec<Oid> family_of(Oid relid);

// A `target` argument as it is stored. A name without a schema means what it would to scd2_snapshot().
const char *read_target(const char *text);

} // namespace scd2::jobs
