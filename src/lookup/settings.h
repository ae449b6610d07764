// The settings that lookups and views read.
#pragma once

namespace scd2::lookup {

// Who sorts and joins for scd2_diff(), scd2_changes(), scd2_spells() and scd2_join().
enum Method { quickest_method, own_sort, plain_query };
inline int method = quickest_method;

// scd2.as_of
inline char *views_as_of = nullptr;

void define_settings();

} // namespace scd2::lookup
