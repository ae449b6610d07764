// Cancelling equal pairs of fingerprints, in bounded memory.
#pragma once

#include "exec/heap_scan.h"
#include "pg/progress.h"
#include "snapshot/find/candidates.h"

extern "C" {
#include "storage/buffile.h"
}

namespace scd2::snapshot {

// Stands for one row. Equal keys have equal hashes; unequal ones may too, which only costs time.
struct Fingerprint {
    enum Flag : uint8 {
        doubtful = 1,          // cancels nothing, whatever its content
        matters_if_absent = 2, // an open version that a missing source row would delete
        kept = 4,              // a source row whose id is set
        // What an open version is:
        live = 8,
        in_scope = 16,
        recent = 32,
        // What has become of it:
        cancelled = 64,
        disputed = 128,
    };

    uint64 key;
    std::array<uint64, 2> content; // once cancelled, the source row's id comes first
    uint64 flags; // with the id above them: bit fields would keep a fingerprint out of registers

    bool has(Flag flag) const { return flags & flag; }
    exec::RowId row_id() const { return flags >> (64 - exec::row_id_bits); }
    void set_row_id(exec::RowId row_id) { flags |= row_id << (64 - exec::row_id_bits); }
    void keep(exec::RowId row_id) {
        set_row_id(row_id);
        flags |= kept;
    }
};

// Hears of every row that is not certainly unchanged.
struct Leftovers {
    pg::Callback<void(exec::RowId)> source_row;
    // `row_lost` says that the version had cancelled a source row that was not kept.
    pg::Callback<void(exec::RowId, bool row_lost)> open_version;
};

class FingerprintTable {
public:
    explicit FingerprintTable(pg::Progress &progress, int depth = 0);

    void add_open(const Fingerprint &print) {
        if (count_ == capacity_)
            make_room();
        if (parts_)
            spill(print, &Part::open);
        else
            prints_[count_++] = print;
    }
    // Ends the open versions.
    void seal();

    // If so, source rows must be kept and deferred. Otherwise each can be offered as it comes.
    bool spilled() const { return parts_ != nullptr; }
    void defer(const Fingerprint &source) { spill(source, &Part::source); }
    // Returns whether the row cancels an open version, at least until another row of that key turns up.
    bool offer(const Fingerprint &source) {
        // The two sides tend to be in the same order, and then no lookup is needed.
        Fingerprint *open =
            next_ < count_ && prints_[next_].key == source.key ? &prints_[next_] : find(source.key);
        if (!open)
            return false;
        next_ = open - prints_ + 1;
        if (((open->flags | source.flags) &
             (Fingerprint::doubtful | Fingerprint::cancelled | Fingerprint::disputed)) ||
            open->content[0] != source.content[0] || open->content[1] != source.content[1]) {
            open->flags |= Fingerprint::disputed;
            return false;
        }
        open->flags |= Fingerprint::cancelled | (source.flags & Fingerprint::kept);
        open->content[0] = source.row_id();
        return true;
    }

    // Reports what is left, frees everything and counts the source rows that were cancelled.
    int64 finish(const Leftovers &leftovers);

private:
    struct Part {
        BufFile *open;
        BufFile *source;
    };

    void make_room();
    void spill(Fingerprint print, BufFile *Part::*side);
    uint32 *slot_for(uint64 key) const;
    Fingerprint *find(uint64 key) const;
    void finish_part(const Part &part, const Leftovers &leftovers);

    pg::Progress &progress_;
    int depth_;
    MemoryContext context_;
    Fingerprint *prints_ = nullptr;
    uint32 count_ = 0;
    uint32 capacity_ = 0;
    uint32 next_ = 0;
    uint32 *slots_ = nullptr;
    uint32 slot_mask_ = 0;
    Part *parts_ = nullptr;
    int64 discarded_ = 0;
};

} // namespace scd2::snapshot
