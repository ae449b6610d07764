// A set of well-mixed hashes in fixed memory. It may hold some that were never added.
//
// Unlike the server's Bloom filter, it can be small, and it touches one word for each hash.
#pragma once

#include "pg/memory.h"

namespace scd2::exec {

class HashFilter {
public:
    explicit HashFilter(uint64 bytes, MemoryContext context = CurrentMemoryContext)
        : size_(std::clamp<uint64>(bytes / sizeof(uint64), 1, PG_UINT32_MAX)),
          words_(pg::allocate<uint64>(size_, context)) {}

    void add(uint64 hash) { word_of(hash) |= bits_of(hash); }
    bool may_hold(uint64 hash) const { return (word_of(hash) & bits_of(hash)) == bits_of(hash); }

private:
    uint64 &word_of(uint64 hash) const { return words_[(hash >> 32) * size_ >> 32]; }

    static uint64 bits_of(uint64 hash) {
        uint64 bits = 0;
        for (int shift : {0, 6, 12, 18})
            bits |= uint64{1} << (hash >> shift) % 64;
        return bits;
    }

    uint64 size_;
    uint64 *words_;
};

} // namespace scd2::exec
