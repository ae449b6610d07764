// Conditions on a version's period, as SQL that means the same under any search_path. The table's alias is t.
#pragma once

#include "lookup/table.h"

namespace scd2::lookup {

// SQL for a time of any type, converted to `type` in the table's zone.
const char *converted_sql(const Table &target, const char *time, Oid type);
// The same, converted for comparing with a meta column.
const char *comparable_sql(const Table &target, const char *time, table::Meta column);

const char *is_live_sql(const Table &target);
// Without a layout, an end over a year from now counts as open.
const char *is_open_sql(const Table &target);
// The time must be comparable with dbt_valid_to.
const char *ends_after_sql(const Table &target, const char *time);
// These take times of any type, and exclude tombstones.
const char *is_valid_at_sql(const Table &target, const char *time);
// A NULL bound is no bound.
const char *is_valid_during_sql(const Table &target, const char *since, const char *until);

// Raises 22023 if `since` is after `until`.
void check_period(const pg::TimeScale &scale, Timestamp since, Timestamp until);

} // namespace scd2::lookup
