// One row of a history table, as every feature sees it.
#pragma once

#include "pg/columns.h"
#include "rules/period.h"

namespace scd2::store {

using rules::Period;
using rules::Time;

// Tells a stored version from all others, its exact copies included. It holds for as long as the snapshot
// that read it is active, and the row is not changed.
struct Address {
    Oid partition; // or shard
    ItemPointerData row;

    static Address in(pg::Values fields) {
        return {DatumGetObjectId(fields.datums[0]),
                *reinterpret_cast<ItemPointer>(DatumGetPointer(fields.datums[1]))};
    }
    void put(pg::Values fields) const {
        fields.set(0, pg::present(ObjectIdGetDatum(partition)));
        fields.set(1, pg::present(PointerGetDatum(&row)));
    }
};

// It owns nothing. Times are on the table's scale.
struct Version {
    Period period;
    std::optional<Time> updated_at;
    bool tombstone = false;
    NullableDatum id = pg::null_value;
    Address address{};
    pg::Values key;    // equal keys may be spelled differently
    pg::Values values; // of the columns that were read

    // For one that was read with its address.
    bool is_stored() const { return ItemPointerIsValid(&address.row); }
};

} // namespace scd2::store
