// Names a table's column, whatever it is called. In another cluster its numbers may be another column's, so
// the name includes the cluster.
#pragma once

#include "pg/server.h"

extern "C" {
#include "access/xlog.h"
}

namespace scd2::runlog {

// job_dump.cpp has these two in SQL.
inline int64 column_origin(Oid relid, AttrNumber column) {
    return GetSystemIdentifier() ^ (uint64{relid} << 16 | column);
}

inline Oid table_of_origin(int64 origin) {
    const uint64 relid = (origin ^ GetSystemIdentifier()) >> 16;
    return relid <= OID_MAX ? relid : InvalidOid;
}

} // namespace scd2::runlog
