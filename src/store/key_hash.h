// Hashing keys. Equal keys have equal hashes, however they are spelled or compressed.
#pragma once

#include "exec/hash_filter.h"
#include "pg/columns.h"

#include <xxhash.h>

namespace scd2::store {

class KeyHash {
public:
    explicit KeyHash(const pg::Columns &key_parts, uint64 seed = 0);

    // Whether different keys have different wide() hashes, in effect.
    bool is_exact() const {
        return std::ranges::all_of(parts_, [](const Part &part) { return part.by_bytes; });
    }
    // False if a part's type has no hash function, so that different keys may all have one hash.
    bool tells_keys_apart() const {
        return std::ranges::all_of(parts_, [](const Part &part) { return part.by_bytes || part.function; });
    }

    uint64 operator()(pg::Values key) const { return wide(key).high64; }
    pg_attribute_always_inline XXH128_hash_t wide(pg::Values key) const {
        if (!word_mask_ || key.nulls[0])
            return of_parts(key);
        const uint64 word = key.datums[0] & word_mask_;
        return {word, XXH3_64bits_withSeed(&word, sizeof(word), seed_)};
    }

private:
    struct Part {
        bool by_bytes; // equal values have the same bytes
        int16 length;
        uint64 mask; // of the bits that count in a value passed by value, or 0
        FmgrInfo *function;
        Oid collation;
    };

    XXH128_hash_t of_parts(pg::Values key) const;

    uint64 seed_;
    pg::Vec<Part> parts_;
    uint64 word_mask_ = 0; // if the key is one integer or the like
};

// Keys, by their hashes, in bounded memory. It may hold some that were never added.
class KeySet {
public:
    explicit KeySet(int64 most) : most_(most) {}

    void add(uint64 hash);
    bool may_hold(uint64 hash) const { return filter_ && filter_->may_hold(hash); }
    bool empty() const { return !filter_; }

private:
    MemoryContext context_ = CurrentMemoryContext;
    int64 most_;
    std::optional<exec::HashFilter> filter_;
};

} // namespace scd2::store
