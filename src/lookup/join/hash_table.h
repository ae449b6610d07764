// A hash table that knows about time. The server's would compare each version of a with every version of its
// match. This one finds only those that overlap, and in order of start, which also gives the gaps between
// them.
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
    void discard() { MemoryContextDelete(context_); }

private:
    struct Entry {
        uint32 hash;
        TimestampTz latest_end; // in the tree whose root it is
        JoinVersion version;
        pg::Values operands;
    };
    // Entries in order of hash and then of start, read as a tree: the middle one is the root, and those to
    // either side of it are its two subtrees.
    using Tree = std::span<Entry>;

    static TimestampTz set_latest_ends(Tree tree);
    template <class Visit>
    static void visit_overlapping(Tree tree, uint32 hash, Span period, Visit &visit);
    size_t bucket_of(uint32 hash) const { return (uint64{hash} * bucket_count_) >> 32; }

    Join join_;
    Equations equations_;
    MemoryContext context_;
    pg::Vec<Entry> entries_;
    size_t bucket_count_ = 0;
    Entry **buckets_ = nullptr; // where each one's tree starts, and the last one ends
};

} // namespace scd2::lookup
