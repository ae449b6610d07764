// Cancelling equal pairs of marks, in bounded memory.
#pragma once

#include "pg/heap_scan.h"
#include "pg/progress.h"
#include "snapshot/candidates.h"

extern "C" {
#include "storage/buffile.h"
}

namespace scd2::snapshot {

// Stands for one row. Equal keys have equal hashes; unequal ones may too, which only costs time.
struct Mark {
    enum Flag : uint8 {
        doubtful = 1,          // cancels nothing, whatever its content
        matters_if_absent = 2, // an open version that a missing source row would delete
        kept = 4,              // a source row whose address is set
        // An open version whose content is its key and then a time. It cancels any number of rows up to that
        // time.
        watermark = 8,
        // What has become of an open version:
        cancelled = 16,
        contested = 32,
    };

    uint64 key;
    std::array<uint64, 2> content; // once cancelled, the source row's address comes first
    uint64 flags; // with the address above them: bit fields would keep a mark out of registers

    pg::Address address() const { return flags >> (64 - pg::address_bits); }
    void set_address(pg::Address address) { flags |= address << (64 - pg::address_bits); }
};

// Hears of every row that is not certainly unchanged.
struct Leftovers {
    pg::Callback<void(pg::Address)> source_row;
    // `lost_twin` says that the version had cancelled a source row that was not kept.
    pg::Callback<void(pg::Address, bool lost_twin)> open_version;
};

class Marks {
public:
    explicit Marks(pg::Progress &progress, int depth = 0);

    void add_open(const Mark &mark) {
        if (count_ == capacity_)
            make_room();
        if (parts_)
            spill(mark, &Part::open);
        else
            marks_[count_++] = mark;
    }
    // Ends the open versions.
    void seal();

    // If so, source rows must be kept and deferred. Otherwise each can be offered as it comes.
    bool spilled() const { return parts_ != nullptr; }
    void defer(const Mark &source) { spill(source, &Part::source); }
    // Returns whether the row cancels an open version, at least until a rival for that key turns up.
    bool offer(const Mark &source) {
        // The two sides tend to be in the same order, and then no lookup is needed.
        Mark *open = next_ < count_ && marks_[next_].key == source.key ? &marks_[next_] : find(source.key);
        if (!open)
            return false;
        next_ = open - marks_ + 1;
        if (open->flags & Mark::watermark)
            return offer_event(*open, source);
        if (((open->flags | source.flags) & (Mark::doubtful | Mark::cancelled | Mark::contested)) ||
            open->content[0] != source.content[0] || open->content[1] != source.content[1]) {
            open->flags |= Mark::contested;
            return false;
        }
        open->flags |= Mark::cancelled | (source.flags & Mark::kept);
        open->content[0] = source.address();
        return true;
    }

    // Reports what is left, frees everything and counts the source rows that were cancelled.
    Discarded finish(const Leftovers &leftovers);

private:
    struct Part {
        BufFile *open;
        BufFile *source;
    };

    bool offer_event(Mark &watermark, Mark event);
    void make_room();
    void spill(Mark mark, BufFile *Part::*side);
    uint32 *slot_for(uint64 key) const;
    Mark *find(uint64 key) const;
    void finish_part(const Part &part, const Leftovers &leftovers);

    pg::Progress &progress_;
    int depth_;
    MemoryContext context_;
    Mark *marks_ = nullptr;
    uint32 count_ = 0;
    uint32 capacity_ = 0;
    uint32 next_ = 0;
    uint32 *slots_ = nullptr;
    uint32 slot_mask_ = 0;
    Part *parts_ = nullptr;
    Discarded discarded_;
};

} // namespace scd2::snapshot
