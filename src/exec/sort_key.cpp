#include "exec/sort_key.h"

#include <bit>
#include <cmath>

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_enum.h"
#include "libpq/pqformat.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/numeric.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"
#include "utils/uuid.h"
}

namespace scd2::exec {
namespace {

// An extension's type has no fixed id, so it is known by how it compares.
bool is_citext(Oid type) {
    const TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_CMP_PROC);
    return entry->typlen == -1 && OidIsValid(entry->cmp_proc) &&
           pg::same(get_func_name(entry->cmp_proc), "citext_cmp");
}

} // namespace

SortKey::Part SortKey::part_of(const pg::Column &column) {
    if (OidIsValid(column.collation) && !get_collation_isdeterministic(column.collation))
        return {Kind::none};
    Oid type = getBaseType(column.type);
    // oidvector, for one, has elements and an order of its own.
    const bool is_array = lookup_type_cache(type, TYPECACHE_CMP_PROC)->cmp_proc == F_BTARRAYCMP;
    if (is_array)
        type = getBaseType(get_element_type(type));
    return {kind_of(type), is_array, labels_of(type)};
}

SortKey::Kind SortKey::kind_of(Oid type) {
    switch (type) {
    case BOOLOID:
    case INT2OID:
        return Kind::int16;
    case DATEOID:
    case INT4OID:
        return Kind::int32;
    case INT8OID:
    case TIMEOID:
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return Kind::int64;
    case FLOAT4OID:
        return Kind::float4;
    case FLOAT8OID:
        return Kind::float8;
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
        return type_is_enum(type) ? Kind::label : is_citext(type) ? Kind::citext : Kind::none;
    }
}

bool SortKey::can_write(const pg::Columns &columns) {
    return std::ranges::none_of(columns.map(part_of),
                                [](const Part &part) { return part.kind == Kind::none; });
}

SortKey::SortKey(const pg::Columns &columns) : parts_(columns.map(part_of)) {
    initStringInfo(&bytes_);
}

void SortKey::add(int column, NullableDatum value) {
    const Part &part = parts_[column];
    if (part.is_array && !value.isnull)
        add_array(part, value.value);
    else
        add_scalar(part, value);
}

// Arrays compare by their elements, then by how many they have, and then by their shape.
void SortKey::add_array(const Part &part, Datum value) {
    appendStringInfoCharMacro(&bytes_, false);
    ArrayType *array = DatumGetArrayTypeP(value);
    ArrayIterator elements = array_create_iterator(array, 0, nullptr);
    for (NullableDatum element; array_iterate(elements, &element.value, &element.isnull);) {
        appendStringInfoCharMacro(&bytes_, true);
        add_scalar(part, element);
    }
    array_free_iterator(elements);
    appendStringInfoCharMacro(&bytes_, false);
    appendStringInfoCharMacro(&bytes_, ARR_NDIM(array));
    // The lower bounds follow the lengths.
    for (int number : std::span(ARR_DIMS(array), size_t{2} * ARR_NDIM(array)))
        add_integer(number, sizeof(int32));
}

void SortKey::add_scalar(const Part &part, NullableDatum value) {
    appendStringInfoCharMacro(&bytes_, value.isnull);
    if (value.isnull)
        return;
    switch (part.kind) {
    case Kind::none:
        elog(ERROR, "a type cannot be sorted as bytes");
    case Kind::int16:
        return add_integer(DatumGetInt16(value.value), sizeof(int16));
    case Kind::int32:
        return add_integer(DatumGetInt32(value.value), sizeof(int32));
    case Kind::int64:
        return add_integer(DatumGetInt64(value.value));
    case Kind::float4:
        return add_float(DatumGetFloat4(value.value));
    case Kind::float8:
        return add_float(DatumGetFloat8(value.value));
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
    case Kind::label:
        return add_label(part.labels, DatumGetObjectId(value.value));
    case Kind::citext: {
        const std::string_view text = pg::view_of(value.value);
        return add_text(str_tolower(text.data(), text.size(), DEFAULT_COLLATION_OID));
    }
    case Kind::padded_text:
        std::string_view padded = pg::view_of(value.value);
        return add_text(padded.substr(0, padded.find_last_not_of(' ') + 1));
    }
}

// Adding a label can renumber the others. Reading them under the query's snapshot gives every parallel worker
// the same numbers.
pg::Vec<SortKey::Label> SortKey::labels_of(Oid type) {
    pg::Vec<Label> labels;
    if (!type_is_enum(type))
        return labels;
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_enum_enumtypid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(type));
    Relation catalog = table_open(EnumRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, EnumTypIdLabelIndexId, true,
                                          ActiveSnapshotSet() ? GetActiveSnapshot() : nullptr, 1, &key);
    while (HeapTuple row = systable_getnext(scan)) {
        const auto *label = reinterpret_cast<Form_pg_enum>(GETSTRUCT(row));
        labels.push({label->oid, label->enumsortorder});
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    // From here on, the order is a whole number.
    std::ranges::sort(labels, {}, &Label::order);
    for (int i = 0; i < labels.size(); i++)
        labels[i].order = i;
    std::ranges::sort(labels, {}, &Label::id);
    return labels;
}

// A label that is newer than the snapshot comes after all others.
void SortKey::add_label(const pg::Vec<Label> &labels, Oid id) {
    const Label *label = std::ranges::lower_bound(labels, id, {}, &Label::id);
    const bool known = label != labels.end() && label->id == id;
    add_integer(known ? static_cast<int32>(label->order) : PG_INT32_MAX, sizeof(int32));
    if (!known)
        add_integer(id);
}

// Text holds no zero byte, so with one it sorts before whatever starts with it.
void SortKey::add_text(std::string_view text) {
    appendBinaryStringInfo(&bytes_, text.data(), text.size());
    appendStringInfoCharMacro(&bytes_, 0);
}

// The bits of a magnitude rise with it. Both zeros are equal, as are all NaNs, which come last.
void SortKey::add_float(float8 number) {
    const int64 magnitude = std::bit_cast<int64>(std::fabs(number));
    add_integer(std::isnan(number) ? PG_INT64_MAX : number < 0 ? -magnitude : magnitude);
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
