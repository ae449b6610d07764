// How a call shares out maintenance_work_mem. Whatever outgrows its share goes to temporary files.
#pragma once

#include "pg/server.h"

namespace scd2::store {

// A finder's fingerprints, which are freed before the run stages any change.
inline size_t fingerprint_bytes() {
    return size_t{768} * maintenance_work_mem;
}

// Each sort, of which two fill while the fingerprints are held.
inline int sort_kilobytes() {
    return maintenance_work_mem / 8 + 12 * 1024;
}

// The new versions.
inline int inserts_kilobytes() {
    return maintenance_work_mem / 2;
}

// Every other list of rows.
inline int list_kilobytes() {
    return std::clamp(maintenance_work_mem / 16, 64, 4 * 1024);
}

} // namespace scd2::store
