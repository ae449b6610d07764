// Reading the versions of given keys through the table's indexes, at a cost that does not grow with the
// table.
#pragma once

#include "exec/spool.h"
#include "snapshot/plan.h"
#include "store/version.h"

namespace scd2::snapshot {

// Keys without a NULL part. SQL reads them as part0, part1 and so on, followed by the `extra` columns.
class KeyList {
public:
    explicit KeyList(const Plan &plan, const pg::Columns &extra = {});

    // `values` are the key's parts and the extra columns.
    void add(pg::Values values);

    exec::Spool rows;
};

enum class Wanted {
    open,
    latest, // the open version, or else the last closed one
};

// Hands over each key's version, with the plan's columns and its address, in no order. A key that is listed
// twice may come twice. If the table lacks its indexes, it is read once, and `latest` gives all versions.
void each_version_of(const Plan &plan, KeyList &keys, Wanted wanted,
                     pg::Callback<void(const store::Version &)> handler);

// The same for all keys, in one pass over the table.
void each_open_version(const Plan &plan, pg::Callback<void(const store::Version &)> handler);

} // namespace scd2::snapshot
