#pragma once
namespace scd2::snapshot {
inline bool recent_rows_enabled = true;
}
