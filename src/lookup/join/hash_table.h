// A hash table that knows about time. The server's would compare each version of a with every version of its
// match; this one finds those that overlap by bisection, and in order, so the gaps come for free.
#pragma once

#include "lookup/join/equations.h"

namespace scd2::lookup {

// Holds versions of b. Rows are deformed ones from Equations::read().
class JoinTable {
public:
    JoinTable(const Join &join, const Equations &equations);

    void add(const TupleTableSlot *b, uint32 hash);
    size_t bytes() const { return MemoryContextMemAllocated(context_, false); }
    // Comes after the last add().
    void arrange();
    // Adds all the periods of a version of a to the join's output.
    void join(const TupleTableSlot *row, std::optional<uint32> hash) const;
    void clear();

private:
    struct Entry {
        uint32 hash;
        TimestampTz reach; // the latest end among the entries with this hash so far
        JoinVersion version;
        Datum *operands;
    };

    size_t bucket_of(uint32 hash) const { return (uint64{hash - least_hash_} * bucket_scale_) >> 32; }
    std::span<const Entry> from_first_overlap(uint32 hash, TimestampTz start) const;

    Join join_;
    Equations equations_;
    MemoryContext context_;
    pg::Vec<Entry> entries_; // in order of hash and then of time
    // The buckets divide the range of the entries' hashes evenly.
    uint32 least_hash_ = 0;
    uint64 bucket_scale_ = 0;
    const Entry **buckets_ = nullptr; // where each starts, and the last one ends
};

} // namespace scd2::lookup
