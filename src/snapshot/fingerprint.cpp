#include "snapshot/fingerprint.h"

extern "C" {
#include "access/detoast.h"
#include "common/pg_prng.h"
}

namespace scd2::snapshot {
namespace {

// Values are laid end to end, each after a byte that says what follows: its length, or one of these.
constexpr size_t longest_inline = 250;
enum Tag : uint8 { null_tag = longest_inline + 1, hashed_tag, compressed_tag };

char *put_hash(char *out, Tag tag, XXH128_hash_t hash) {
    *out = static_cast<char>(tag);
    memcpy(out + 1, &hash, sizeof(hash));
    return out + 1 + sizeof(hash);
}

} // namespace

Fingerprinter::Field Fingerprinter::field_of(int column, Oid type) {
    int16 length;
    bool by_value;
    get_typlenbyval(type, &length, &by_value);
    return {column, length, by_value ? ~uint64{0} >> (64 - 8 * length) : 0};
}

// A seed for each run keeps a collision, however unlikely, from hiding a change twice.
Fingerprinter::Fingerprinter(const Definition &definition, bool keys_only, int leading_count)
    : seed_(pg_prng_uint64(&pg_global_prng_state)), key_(definition.key()) {
    for (const pg::Column &part : definition.key().values()) {
        TypeCacheEntry *type = lookup_type_cache(getBaseType(part.type), TYPECACHE_HASH_EXTENDED_PROC_FINFO);
        key_fields_.push({field_of(0, part.type),
                          pg::equal_means_identical(part)        ? KeyField::bytes
                          : OidIsValid(type->hash_extended_proc) ? KeyField::hash_function
                                                                 : KeyField::nothing,
                          &type->hash_extended_proc_finfo, part.collation});
    }
    for (int column : keys_only ? definition.key().columns_used() : definition.deciding_columns())
        fields_.push(field_of(column, definition.columns[column].type));
    std::ranges::sort(fields_, std::greater(), &Field::column);
    in_place_ = fields_[0].column == fields_.size() - 1 && fields_.size() <= leading_count;

    const KeyField &first = key_fields_[0];
    int column = definition.key().parts[0].expression.column();
    if (key_fields_.size() == 1 && column >= 0 && first.method == KeyField::bytes && first.field.mask)
        word_key_ = std::ranges::find(fields_, column, &Field::column);
    buffer_ = pg::allocate<char>((std::max(fields_.size(), key_fields_.size()) + 1) * (longest_inline + 1));
}

inline char *Fingerprinter::put_bytes(char *out, const char *bytes, size_t length) const {
    if (length > longest_inline)
        return put_hash(out, hashed_tag, XXH3_128bits_withSeed(bytes, length, seed_));
    *out = static_cast<char>(length);
    memcpy(out + 1, bytes, length);
    return out + 1 + length;
}

// A stored version keeps the source's compressed bytes, so there is rarely a need to decompress. Where only
// one side is compressed, the row is merely compared in full later.
char *Fingerprinter::put_unusual(char *out, Datum value) const {
    auto *bytes = reinterpret_cast<varlena *>(DatumGetPointer(value));
    if (VARATT_IS_EXTERNAL(bytes))
        bytes = detoast_external_attr(bytes);
    if (VARATT_IS_COMPRESSED(bytes))
        return put_hash(out, compressed_tag, XXH3_128bits_withSeed(bytes, VARSIZE(bytes), seed_));
    return put_bytes(out, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
}

inline char *Fingerprinter::put(char *out, const Field &field, NullableDatum value) const {
    if (value.isnull) {
        *out = static_cast<char>(null_tag);
        return out + 1;
    }
    if (field.mask) {
        uint64 bits = value.value & field.mask;
        *out = sizeof(bits);
        memcpy(out + 1, &bits, sizeof(bits));
        return out + 1 + sizeof(bits);
    }
    const char *bytes = DatumGetPointer(value.value);
    if (field.length > 0)
        return put_bytes(out, bytes, field.length);
    if (VARATT_IS_SHORT(bytes) && !VARATT_IS_EXTERNAL(bytes))
        return put_bytes(out, VARDATA_SHORT(bytes), VARSIZE_SHORT(bytes) - VARHDRSZ_SHORT);
    return put_unusual(out, value.value);
}

uint64 Fingerprinter::hash_key(pg::Row &row, bool &null_key) {
    std::span<const NullableDatum> parts = key_(row);
    null_key = std::ranges::all_of(parts, &NullableDatum::isnull);
    constexpr Field number{0, sizeof(uint64), ~uint64{0}};
    char *out = buffer_;
    for (size_t i = 0; i < parts.size(); i++) {
        const KeyField &key = key_fields_[i];
        NullableDatum part = parts[i];
        if (part.isnull || key.method == KeyField::bytes) {
            if (!part.isnull && key.field.length < 0)
                part.value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(part.value));
            out = put(out, key.field, part);
        } else if (key.method == KeyField::hash_function)
            out = put(out, number,
                      pg::nullable(DatumGetInt64(
                          FunctionCall2Coll(key.hash, key.collation, part.value, UInt64GetDatum(seed_)))));
    }
    return XXH3_64bits_withSeed(buffer_, out - buffer_, seed_);
}

// Zero if none of the fields is null, whether or not the tuple has a bitmap.
inline uint64 Fingerprinter::hash_nulls(HeapTupleHeader tuple) const {
    if (!(tuple->t_infomask & HEAP_HASNULL))
        return 0;
    uint64 nulls = 0;
    for (int first = 0; first < fields_.size(); first += 8) {
        if (first % 64 == 0 && nulls)
            nulls = XXH3_64bits_withSeed(&nulls, sizeof(nulls), seed_);
        uint64 wanted = (1U << std::min(8, fields_.size() - first)) - 1;
        nulls ^= (~tuple->t_bits[first / 8] & wanted) << first % 64;
    }
    return nulls;
}

XXH128_hash_t Fingerprinter::hash_content(pg::Row &row) {
    if (std::string_view bytes = in_place_ ? row.leading_bytes(fields_.size()) : ""; !bytes.empty()) {
        // The seed differs so that no tuple can pass for a row that was laid out below.
        XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), ~seed_);
        hash.low64 ^= hash_nulls(row.tuple());
        return hash;
    }
    char *out = buffer_;
    for (const Field &field : fields_)
        out = put(out, field, row[field.column]);
    return XXH3_128bits_withSeed(buffer_, out - buffer_, seed_);
}

} // namespace scd2::snapshot
