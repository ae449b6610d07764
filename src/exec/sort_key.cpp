#include "exec/sort_key.h"

extern "C" {
#include "libpq/pqformat.h"
#include "utils/numeric.h"
#include "utils/uuid.h"
}

namespace scd2::exec {

SortKey::Kind SortKey::kind_of(const pg::Column &column) {
    if (OidIsValid(column.collation) && !get_collation_isdeterministic(column.collation))
        return Kind::none;
    switch (getBaseType(column.type)) {
    case BOOLOID:
    case INT2OID:
        return Kind::int16;
    case DATEOID:
    case INT4OID:
        return Kind::int32;
    case INT8OID:
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return Kind::int64;
    case UUIDOID:
        return Kind::uuid;
    case BYTEAOID:
        return Kind::bytea;
    case NUMERICOID:
        return Kind::numeric;
    case TEXTOID:
    case VARCHAROID:
        return Kind::text;
    case BPCHAROID:
        return Kind::padded_text;
    default:
        return Kind::none;
    }
}

bool SortKey::can_write(const pg::Columns &columns) {
    return !columns.map(kind_of).contains(Kind::none);
}

SortKey::SortKey(const pg::Columns &columns) : kinds_(columns.map(kind_of)) {
    initStringInfo(&bytes_);
}

void SortKey::add(int column, NullableDatum value) {
    appendStringInfoCharMacro(&bytes_, value.isnull);
    if (value.isnull)
        return;
    switch (kinds_[column]) {
    case Kind::none:
        elog(ERROR, "a type cannot be sorted as bytes");
    case Kind::int16:
        return add_integer(DatumGetInt16(value.value), sizeof(int16));
    case Kind::int32:
        return add_integer(DatumGetInt32(value.value), sizeof(int32));
    case Kind::int64:
        return add_integer(DatumGetInt64(value.value));
    case Kind::uuid:
        return appendBinaryStringInfo(&bytes_, DatumGetCString(value.value), UUID_LEN);
    case Kind::bytea:
        // As text, with the two least bytes escaped.
        for (char byte : pg::view_of(value.value)) {
            const bool escaped = byte == 0 || byte == 1;
            if (escaped)
                appendStringInfoCharMacro(&bytes_, 1);
            appendStringInfoCharMacro(&bytes_, byte + escaped);
        }
        return add_text("");
    case Kind::numeric:
        return add_numeric(value.value);
    case Kind::text:
        return add_text(pg::view_of(value.value));
    case Kind::padded_text:
        std::string_view padded = pg::view_of(value.value);
        return add_text(padded.substr(0, padded.find_last_not_of(' ') + 1));
    }
}

// Text holds no zero byte, so with one it sorts before whatever starts with it.
void SortKey::add_text(std::string_view text) {
    appendBinaryStringInfo(&bytes_, text.data(), text.size());
    appendStringInfoCharMacro(&bytes_, 0);
}

// The number of whole digits with the value's sign, then the digits. Infinity and NaN have the most, and
// their names are in the right order.
void SortKey::add_numeric(Datum value) {
    std::string_view digits = numeric_normalize(DatumGetNumeric(value));
    const bool negative = digits.starts_with('-');
    digits.remove_prefix(negative);
    const int32 whole = digits[0] > '9' ? PG_INT32_MAX : std::min(digits.find('.'), digits.size());
    add_integer(negative ? -whole : whole, sizeof(int32));
    const int first = bytes_.len;
    add_text(digits);
    for (int i = first; negative && i < bytes_.len; i++)
        bytes_.data[i] = ~bytes_.data[i];
}

// The most significant byte comes first, with the sign inverted.
void SortKey::add_integer(int64 number, int size) {
    const int unused = sizeof(int64) - size;
    pq_sendint64(&bytes_, (static_cast<uint64>(number) << 8 * unused) ^ uint64{1} << 63);
    bytes_.len -= unused;
}

} // namespace scd2::exec
