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

// A view of consecutive values in a row.
struct Values {
    Datum *datums = nullptr;
    bool *nulls = nullptr;

    Values() = default;
    Values(Datum *datums, bool *nulls) : datums(datums), nulls(nulls) {}
    Values(const TupleTableSlot *slot) : datums(slot->tts_values), nulls(slot->tts_isnull) {}
    static Values allocate(int count) { return {pg::allocate<Datum>(count), pg::allocate<bool>(count)}; }

    explicit operator bool() const { return datums; }
    NullableDatum operator[](int column) const { return {datums[column], nulls[column]}; }
    Values from(int column) const { return {datums + column, nulls + column}; }
    bool are_null(int count) const { return std::all_of(nulls, nulls + count, std::identity()); }

    void set(int column, NullableDatum value) const {
        datums[column] = value.value;
        nulls[column] = value.isnull;
    }
    void assign(Values other, int count) const {
        for (int column = 0; column < count; column++)
            set(column, other[column]);
    }
};

constexpr NullableDatum null_value{0, true};

inline NullableDatum present(Datum value) {
    return {value, false};
}

inline NullableDatum nullable(std::optional<int64> number) {
    return number ? present(Int64GetDatum(*number)) : null_value;
}

inline NullableDatum text_value(const char *text) {
    return text ? present(CStringGetTextDatum(text)) : null_value;
}

inline std::optional<int64> number_in(NullableDatum value) {
    return value.isnull ? std::nullopt : std::optional(DatumGetInt64(value.value));
}

inline bool is_true(NullableDatum value) {
    return !value.isnull && DatumGetBool(value.value);
}

} // namespace scd2::pg
