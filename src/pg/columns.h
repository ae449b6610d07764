// Lists of typed columns, and rows of their values.
#pragma once

#include "pg/text.h"

namespace scd2::pg {

struct Column {
    const char *name;
    Oid type;
    int32 typmod = -1;
    Oid collation = InvalidOid;

    // "name type COLLATE collation", as CREATE TABLE takes it.
    const char *definition_sql() const;
};

// For messages.
inline const char *type_name(const Column &column) {
    return format_type_with_typemod(column.type, column.typmod);
}

// Also through a domain.
bool is_enum_or_array_of_one(Oid type);

using Columns = Vec<Column>;

// Leaves out dropped columns.
Columns columns_of(TupleDesc descriptor);
TupleDesc descriptor_of(const Columns &columns);
Strings names_of(const Columns &columns);
// The position of the column with exactly this name, or -1.
int find_column(const Columns &columns, const char *name);
// Raises 42703, suggesting the nearest name. `what` is the argument that named the column.
[[noreturn]] void refuse_unknown_column(const Columns &columns, const char *name, const char *what);

TupleTableSlot *make_virtual_slot(TupleDesc descriptor);

// Slot columns count from 0 here, and must have been deformed.
inline NullableDatum get(const TupleTableSlot *slot, int column) {
    return {slot->tts_values[column], slot->tts_isnull[column]};
}

inline void set(TupleTableSlot *slot, int column, NullableDatum value) {
    slot->tts_values[column] = value.value;
    slot->tts_isnull[column] = value.isnull;
}

constexpr NullableDatum null_value{0, true};

inline NullableDatum present(Datum value) {
    return {value, false};
}

inline NullableDatum nullable(std::optional<int64> number) {
    return number ? present(Int64GetDatum(*number)) : null_value;
}

inline std::optional<int64> number_in(NullableDatum value) {
    return value.isnull ? std::nullopt : std::optional(DatumGetInt64(value.value));
}

inline bool is_true(NullableDatum value) {
    return !value.isnull && DatumGetBool(value.value);
}

} // namespace scd2::pg
