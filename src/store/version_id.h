// dbt_scd_id: the MD5 of the key's parts and the version's start, as text, joined by "|".
//
// Where a composite key has a NULL part, or one that contains "|", that text would be ambiguous. It then
// starts with an extra "|", NULL is written \N, and "\" and "|" inside a part get a backslash before them.
// A start whose id the layout reserves gets one more "|" after it, and the end of that reservation.
#pragma once

#include "pg/time.h"
#include "table/key.h"

namespace scd2::store {

class VersionId {
public:
    VersionId(const pg::Columns &key_parts, Oid time_type, std::optional<Timestamp> reserved_until = {});

    // The result is text.
    Datum operator()(pg::Values key, Timestamp valid_from);

private:
    bool write_parts(bool escaped);

    TupleTableSlot *key_;
    pg::Vec<pg::Evaluator> texts_;
    table::FixedText fixed_text_;
    pg::TimeScale scale_;
    std::optional<Timestamp> reserved_until_;
    StringInfoData text_;
    std::optional<Timestamp> time_;
    StringInfoData time_text_;
};

} // namespace scd2::store
