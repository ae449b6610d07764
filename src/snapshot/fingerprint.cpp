#include "snapshot/fingerprint.h"

extern "C" {
#include "access/detoast.h"
#include "common/pg_prng.h"
}

namespace scd2::snapshot {
namespace {

// A longer value would hardly be stored in its tuple, so its hash is laid out in its place.
constexpr size_t longest_value = 2048;

} // namespace

Fingerprinter::Field Fingerprinter::field_of(int column, Oid type_id) {
    const TypeCacheEntry *type = lookup_type_cache(type_id, 0);
    return {column, type->typlen, static_cast<uint8>(att_align_nominal(1, type->typalign) - 1),
            type->typstorage != TYPSTORAGE_PLAIN, type->typbyval ? ~uint64{0} >> (64 - 8 * type->typlen) : 0};
}

// A seed for each run keeps a collision, however unlikely, from hiding a change twice.
Fingerprinter::Fingerprinter(const Definition &definition, bool keys_only)
    : seed_(pg_prng_uint64(&pg_global_prng_state)), key_(definition.key()) {
    size_t most_bytes = 0;
    auto room_for = [&](const Field &field) {
        most_bytes += (field.length < 0 ? longest_value : field.length) + 2 * sizeof(uint64);
        return field;
    };
    for (const pg::Column &part : definition.key().values()) {
        TypeCacheEntry *type = lookup_type_cache(getBaseType(part.type), TYPECACHE_HASH_EXTENDED_PROC_FINFO);
        auto method = pg::equal_means_identical(part)        ? KeyField::bytes
                      : OidIsValid(type->hash_extended_proc) ? KeyField::hash_function
                                                             : KeyField::nothing;
        key_fields_.push({room_for(field_of(0, method == KeyField::bytes ? part.type : INT8OID)), method,
                          &type->hash_extended_proc_finfo, part.collation});
    }
    for (int column : keys_only ? definition.key().columns_used() : definition.deciding_columns())
        fields_.push(room_for(field_of(column, definition.columns[column].type)));
    std::ranges::sort(fields_, {}, &Field::column);
    leading_ = fields_[fields_.size() - 1].column == fields_.size() - 1;
    buffer_ = static_cast<char *>(palloc(most_bytes));
    present_ = pg::allocate<bits8>(BITMAPLEN(fields_.size()));

    key_is_content_ = fields_.size() == key_fields_.size();
    for (int i = 0; i < key_fields_.size(); i++)
        key_is_content_ &=
            key_fields_[i].method == KeyField::bytes && definition.key().parts[i].expression.column() >= 0;

    const KeyField &first = key_fields_[0];
    int column = definition.key().parts[0].expression.column();
    if (key_fields_.size() == 1 && column >= 0 && first.method == KeyField::bytes && first.field.mask)
        word_key_ = std::ranges::find(fields_, column, &Field::column);
}

inline size_t Fingerprinter::pad(size_t offset, const Field &field) {
    memset(buffer_ + offset, 0, sizeof(uint64));
    return (offset + field.alignment_mask) & ~size_t{field.alignment_mask};
}

// A stored version keeps the source's compressed bytes, so there is no need to decompress.
size_t Fingerprinter::put_varlena(size_t offset, const Field &field, varlena *value) {
    if (VARATT_IS_EXTERNAL(value))
        value = detoast_external_attr(value);
    size_t length = VARSIZE_ANY_EXHDR(value);
    if (!VARATT_IS_COMPRESSED(value) &&
        (VARATT_IS_SHORT(value) || (field.packable && VARATT_CAN_MAKE_SHORT(value)))) {
        SET_VARSIZE_SHORT(buffer_ + offset, VARHDRSZ_SHORT + length);
        memcpy(buffer_ + offset + VARHDRSZ_SHORT, VARDATA_ANY(value), length);
        return offset + VARHDRSZ_SHORT + length;
    }
    if (VARSIZE(value) <= longest_value) {
        offset = pad(offset, field);
        memcpy(buffer_ + offset, value, VARSIZE(value));
        return offset + VARSIZE(value);
    }
    // No tuple that is hashed where it lies has an external header.
    XXH128_hash_t hash = XXH3_128bits_withSeed(value, VARSIZE(value), seed_);
    SET_VARTAG_EXTERNAL(buffer_ + offset, VARTAG_ONDISK);
    memcpy(buffer_ + offset + VARHDRSZ_EXTERNAL, &hash, sizeof(hash));
    return offset + VARHDRSZ_EXTERNAL + sizeof(hash);
}

// Returns the offset after the value.
pg_attribute_always_inline size_t Fingerprinter::put(size_t offset, const Field &field, Datum value) {
    if (field.length < 0) {
        auto *bytes = reinterpret_cast<varlena *>(DatumGetPointer(value));
        if (!VARATT_IS_SHORT(bytes) || VARATT_IS_EXTERNAL(bytes))
            return put_varlena(offset, field, bytes);
        memcpy(buffer_ + offset, bytes, VARSIZE_SHORT(bytes));
        return offset + VARSIZE_SHORT(bytes);
    }
    offset = pad(offset, field);
    if (field.mask)
        store_att_byval(buffer_ + offset, value, field.length);
    else
        memcpy(buffer_ + offset, DatumGetPointer(value), field.length);
    return offset + field.length;
}

XXH128_hash_t Fingerprinter::hash_key(pg::Row &row, bool &null_key) {
    std::span<const NullableDatum> parts = key_(row);
    size_t length = 0;
    uint64 nulls = 0;
    for (size_t i = 0; i < parts.size(); i++) {
        const KeyField &key = key_fields_[i];
        Datum value = parts[i].value;
        nulls |= uint64{parts[i].isnull} << i;
        if (parts[i].isnull || key.method == KeyField::nothing)
            continue;
        if (key.method == KeyField::hash_function)
            value = FunctionCall2Coll(key.hash, key.collation, value, UInt64GetDatum(seed_));
        else if (key.field.length < 0 &&
                 (VARATT_IS_COMPRESSED(DatumGetPointer(value)) || VARATT_IS_EXTERNAL(DatumGetPointer(value))))
            value = PointerGetDatum(PG_DETOAST_DATUM(value));
        length = put(length, key.field, value);
    }
    null_key = nulls == (uint64{1} << parts.size()) - 1;
    XXH128_hash_t hash = XXH3_128bits_withSeed(buffer_, length, seed_);
    return {hash.low64 ^ nulls, hash.high64 ^ nulls};
}

// Zero if none of the fields is null, like a tuple that has no bitmap.
inline uint64 Fingerprinter::hash_nulls(const bits8 *present) const {
    uint64 nulls = 0;
    for (int first = 0; first < fields_.size(); first += 8) {
        if (first % 64 == 0 && nulls)
            nulls = XXH3_64bits_withSeed(&nulls, sizeof(nulls), seed_);
        uint64 wanted = (1U << std::min(8, fields_.size() - first)) - 1;
        nulls ^= (~present[first / 8] & wanted) << first % 64;
    }
    return nulls;
}

XXH128_hash_t Fingerprinter::hash_content(pg::Row &row) {
    const int count = fields_.size();
    std::string_view bytes = leading_ ? row.leading_bytes(count) : "";
    const bits8 *present = nullptr;
    if (bytes.empty()) {
        size_t length = 0;
        row[fields_[count - 1].column];
        for (int i = 0; i < count; i++) {
            if (NullableDatum value = row[fields_[i].column]; !value.isnull) {
                length = put(length, fields_[i], value.value);
                continue;
            }
            if (!present)
                present = static_cast<bits8 *>(memset(present_, 0xff, BITMAPLEN(count)));
            present_[i / 8] &= ~(1 << i % 8);
        }
        bytes = {buffer_, length};
    } else if (row.tuple()->t_infomask & HEAP_HASNULL)
        present = row.tuple()->t_bits;

    XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed_);
    hash.low64 ^= present ? hash_nulls(present) : 0;
    return hash;
}

} // namespace scd2::snapshot
