#include "snapshot/find/fingerprint_table.h"

#include "store/budget.h"

extern "C" {
#include "port/pg_bitutils.h"
}

namespace scd2::snapshot {
namespace {

// Fingerprints that outgrow memory are split by the top bits of their keys, and again if need be.
constexpr int part_bits = 6;
constexpr int part_count = 1 << part_bits;
constexpr int max_depth = 3;

// The fingerprints stay in their order, under a separate index, because simplehash's random accesses would
// cost more than all the hashing. A slot holds a fingerprint's number plus one, below a few more bits of its
// key.
constexpr int number_bits = 26;
constexpr uint32 number_mask = (1U << number_bits) - 1;

uint32 tag_of(uint64 key) {
    return static_cast<uint32>(key >> 32) << number_bits;
}

uint32 most_prints() {
    constexpr size_t bytes_each = sizeof(Fingerprint) + 3 * sizeof(uint32);
    return std::min<size_t>(store::fingerprint_bytes() / bytes_each, number_mask - 1);
}

void read_prints(BufFile *file, pg::Progress &progress, pg::Callback<void(const Fingerprint &)> visit) {
    if (!file)
        return;
    if (BufFileSeek(file, 0, 0, SEEK_SET) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
    std::array<Fingerprint, BLCKSZ / sizeof(Fingerprint)> batch;
    while (size_t bytes = BufFileRead(file, batch.data(), sizeof(batch)))
        for (const Fingerprint &print : std::span(batch.data(), bytes / sizeof(Fingerprint))) {
            progress.count_row();
            visit(print);
        }
    BufFileClose(file);
}

} // namespace

FingerprintTable::FingerprintTable(pg::Progress &progress, int depth) : progress_(progress), depth_(depth) {
    context_ = AllocSetContextCreate(CurrentMemoryContext, "scd2 fingerprints", ALLOCSET_DEFAULT_SIZES);
}

void FingerprintTable::make_room() {
    if (parts_)
        return;
    if (capacity_ < most_prints()) {
        capacity_ = std::min(std::max(2048U, capacity_ * 4), most_prints());
        size_t bytes = sizeof(Fingerprint) * capacity_;
        prints_ = static_cast<Fingerprint *>(prints_ ? repalloc_huge(prints_, bytes)
                                                     : MemoryContextAllocHuge(context_, bytes));
        return;
    }
    parts_ = pg::allocate<Part>(part_count, context_);
    for (const Fingerprint &print : std::span(prints_, count_))
        spill(print, &Part::open);
    pfree(prints_);
    count_ = 0;
}

void FingerprintTable::spill(Fingerprint print, BufFile *Part::*side) {
    BufFile *&file = parts_[(print.key >> (64 - part_bits * (depth_ + 1))) % part_count].*side;
    if (!file) {
        MemoryContext outer = MemoryContextSwitchTo(context_);
        file = BufFileCreateTemp(false);
        MemoryContextSwitchTo(outer);
    }
    BufFileWrite(file, &print, sizeof(Fingerprint));
}

// The slot that holds the key, or else the empty one where it belongs.
inline uint32 *FingerprintTable::slot_for(uint64 key) const {
    for (uint32 position = key;; position++) {
        uint32 *slot = &slots_[position & slot_mask_];
        if (*slot == 0 ||
            ((*slot & ~number_mask) == tag_of(key) && prints_[(*slot & number_mask) - 1].key == key))
            return slot;
    }
}

Fingerprint *FingerprintTable::find(uint64 key) const {
    uint32 slot = *slot_for(key);
    return slot ? &prints_[(slot & number_mask) - 1] : nullptr;
}

void FingerprintTable::seal() {
    slot_mask_ = pg_nextpower2_32(count_ + count_ / 2 + 2) - 1;
    slots_ = pg::allocate<uint32>(size_t{slot_mask_} + 1, context_);
    for (uint32 i = 0; i < count_; i++) {
        CHECK_FOR_INTERRUPTS();
        __builtin_prefetch(&slots_[prints_[std::min(i + 16, count_ - 1)].key & slot_mask_]);
        uint32 *slot = slot_for(prints_[i].key);
        if (*slot == 0)
            *slot = tag_of(prints_[i].key) | (i + 1);
        else {
            prints_[(*slot & number_mask) - 1].flags |= Fingerprint::disputed;
            prints_[i].flags |= Fingerprint::disputed;
        }
    }
}

void FingerprintTable::finish_part(const Part &part, const Leftovers &leftovers) {
    // Splitting does not help keys whose type cannot be hashed. They are all left to be sorted.
    if (depth_ + 1 == max_depth) {
        read_prints(part.open, progress_,
                    [&](const Fingerprint &print) { leftovers.open_version(print.row_id(), false); });
        read_prints(part.source, progress_,
                    [&](const Fingerprint &print) { leftovers.source_row(print.row_id()); });
        return;
    }
    FingerprintTable prints(progress_, depth_ + 1);
    read_prints(part.open, progress_, [&](const Fingerprint &print) { prints.add_open(print); });
    prints.seal();
    read_prints(part.source, progress_, [&](const Fingerprint &print) {
        if (prints.spilled())
            prints.defer(print);
        else if (!prints.offer(print))
            leftovers.source_row(print.row_id());
    });
    discarded_ += prints.finish(leftovers);
}

int64 FingerprintTable::finish(const Leftovers &leftovers) {
    for (const Part &part : std::span(parts_, parts_ ? part_count : 0))
        finish_part(part, leftovers);
    for (const Fingerprint &print : std::span(prints_, count_)) {
        bool cancelled = print.flags & Fingerprint::cancelled;
        if (cancelled && !(print.flags & Fingerprint::disputed)) {
            discarded_++;
            continue;
        }
        CHECK_FOR_INTERRUPTS();
        bool kept = print.flags & Fingerprint::kept;
        if (cancelled && kept)
            leftovers.source_row(print.content[0]);
        if (print.flags & (Fingerprint::disputed | Fingerprint::matters_if_absent))
            leftovers.open_version(print.row_id(), cancelled && !kept);
    }
    MemoryContextDelete(context_);
    return discarded_;
}

} // namespace scd2::snapshot
