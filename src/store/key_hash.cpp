#include "store/key_hash.h"

#include "table/key.h"

namespace scd2::store {

KeyHash::KeyHash(const pg::Columns &key_parts, uint64 seed) : seed_(seed) {
    for (const pg::Column &part : key_parts) {
        TypeCacheEntry *type = lookup_type_cache(getBaseType(part.type), TYPECACHE_HASH_EXTENDED_PROC_FINFO);
        parts_.push({pg::equal_means_identical(part), type->typlen,
                     type->typbyval ? ~uint64{0} >> (64 - 8 * type->typlen) : 0,
                     OidIsValid(type->hash_extended_proc) ? &type->hash_extended_proc_finfo : nullptr,
                     part.collation});
    }
    if (parts_.size() == 1 && parts_[0].by_bytes)
        word_mask_ = parts_[0].mask;
}

XXH128_hash_t KeyHash::of_parts(pg::Values key) const {
    std::array<uint64, 1 + 2 * table::max_key_parts> words;
    uint64 &nulls = words[0] = 0;
    size_t count = 1;
    for (int i = 0; i < parts_.size(); i++) {
        const Part &part = parts_[i];
        const Datum value = key.datums[i];
        if (key.nulls[i])
            nulls |= uint64{1} << i;
        else if (!part.by_bytes && part.function)
            words[count++] = DatumGetUInt64(
                FunctionCall2Coll(part.function, part.collation, value, UInt64GetDatum(seed_)));
        else if (part.by_bytes && part.mask)
            words[count++] = value & part.mask;
        else if (part.by_bytes) {
            const std::string_view bytes =
                part.length < 0 ? pg::view_of(value) : std::string_view(DatumGetPointer(value), part.length);
            const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed_);
            if (parts_.size() == 1)
                return hash;
            words[count++] = hash.low64;
            words[count++] = hash.high64;
        }
    }
    return XXH3_128bits_withSeed(words.data(), count * sizeof(uint64), seed_);
}

void KeySet::add(uint64 hash) {
    constexpr int64 bytes_per_key = 2;
    if (!filter_)
        filter_.emplace(std::min(most_ * bytes_per_key, maintenance_work_mem * int64{1024} / 4), context_);
    filter_->add(hash);
}

} // namespace scd2::store
