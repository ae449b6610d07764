// A history table that Citus keeps in shards.
#pragma once

#include "table/history.h"

namespace scd2::table {

// Raises 0A000 unless all versions of a key lie in one shard.
void check_distribution(const History &history, const Key &key);

// Plans and runs statements on the table so that workers cannot misread a time in them, whatever the
// DateStyle. Raises 40001 if a shard has moved out of their sight.
void portably(const History &history, pg::Callback<void()> body);

// Like pg::with_fixed_settings(), but also on the workers that hold the table, and with the same check.
void with_fixed_settings(const History &history, pg::Callback<void()> body);

} // namespace scd2::table
