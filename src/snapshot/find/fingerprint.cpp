#include "snapshot/find/fingerprint.h"

extern "C" {
#include "access/detoast.h"
}

namespace scd2::snapshot {
namespace {

// A longer value would hardly be stored in its tuple, so its hash is laid out in its place.
constexpr size_t longest_value = 2048;

} // namespace

Fingerprinter::Field Fingerprinter::field_of(int column, Oid type_id) {
    const TypeCacheEntry *type = lookup_type_cache(type_id, 0);
    return {column, type->typlen, static_cast<uint8>(att_align_nominal(1, type->typalign) - 1),
            type->typstorage != TYPSTORAGE_PLAIN, type->typbyval};
}

Fingerprinter::Fingerprinter(const Plan &plan, const pg::Vec<int> &columns, uint64 seed)
    : seed_(seed), key_(plan.key()), key_size_(plan.key().size()), hash_key_(plan.key().values(), seed_) {
    size_t most_bytes = 0;
    for (int column : columns) {
        const Field &field = fields_.push(field_of(column, plan.columns[column].type));
        most_bytes += (field.length < 0 ? longest_value : field.length) + 2 * sizeof(uint64);
    }
    std::ranges::sort(fields_, {}, &Field::column);
    leading_ = fields_.last().column == fields_.size() - 1;
    buffer_ = static_cast<char *>(palloc(most_bytes));
    present_ = pg::allocate<bits8>(BITMAPLEN(fields_.size()));
    key_is_content_ =
        hash_key_.is_exact() && fields_.size() == key_size_ && plan.key().plain_columns().size() == key_size_;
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
    if (field.by_value)
        store_att_byval(buffer_ + offset, value, field.length);
    else
        memcpy(buffer_ + offset, DatumGetPointer(value), field.length);
    return offset + field.length;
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

XXH128_hash_t Fingerprinter::hash_content(exec::Row &row) {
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
