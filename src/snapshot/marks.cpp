#include "snapshot/marks.h"

#include "snapshot/budget.h"

extern "C" {
#include "port/pg_bitutils.h"
}

namespace scd2::snapshot {
namespace {

// Marks that outgrow memory are split by the top bits of their keys, and again if need be.
constexpr int part_bits = 6;
constexpr int part_count = 1 << part_bits;
constexpr int max_depth = 3;

// The marks stay in their order, under a separate index, because simplehash's random accesses would cost
// more than all the hashing. A slot holds a mark's number plus one, below a few more bits of its key.
constexpr int number_bits = 26;
constexpr uint32 number_mask = (1U << number_bits) - 1;

uint32 tag_of(uint64 key) {
    return static_cast<uint32>(key >> 32) << number_bits;
}

uint32 most_marks() {
    constexpr size_t bytes_each = sizeof(Mark) + 3 * sizeof(uint32);
    return std::min<size_t>(marks_bytes() / bytes_each, number_mask - 1);
}

void read_marks(BufFile *file, pg::Progress &progress, pg::Callback<void(const Mark &)> visit) {
    if (!file)
        return;
    if (BufFileSeek(file, 0, 0, SEEK_SET) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
    std::array<Mark, BLCKSZ / sizeof(Mark)> batch;
    while (size_t bytes = BufFileRead(file, batch.data(), sizeof(batch)))
        for (const Mark &mark : std::span(batch.data(), bytes / sizeof(Mark))) {
            progress.count_row();
            visit(mark);
        }
    BufFileClose(file);
}

} // namespace

Marks::Marks(pg::Progress &progress, int depth) : progress_(progress), depth_(depth) {
    context_ = AllocSetContextCreate(CurrentMemoryContext, "scd2 marks", ALLOCSET_DEFAULT_SIZES);
}

void Marks::make_room() {
    if (parts_)
        return;
    if (capacity_ < most_marks()) {
        capacity_ = std::min(std::max(2048U, capacity_ * 4), most_marks());
        size_t bytes = sizeof(Mark) * capacity_;
        marks_ = static_cast<Mark *>(marks_ ? repalloc_huge(marks_, bytes)
                                            : MemoryContextAllocHuge(context_, bytes));
        return;
    }
    parts_ = pg::allocate<Part>(part_count, context_);
    for (const Mark &mark : std::span(marks_, count_))
        spill(mark, &Part::open);
    pfree(marks_);
    count_ = 0;
}

void Marks::spill(Mark mark, BufFile *Part::*side) {
    BufFile *&file = parts_[(mark.key >> (64 - part_bits * (depth_ + 1))) % part_count].*side;
    if (!file) {
        MemoryContext outer = MemoryContextSwitchTo(context_);
        file = BufFileCreateTemp(false);
        MemoryContextSwitchTo(outer);
    }
    BufFileWrite(file, &mark, sizeof(Mark));
}

// The slot that holds the key, or else the empty one where it belongs.
inline uint32 *Marks::slot_for(uint64 key) const {
    for (uint32 position = key;; position++) {
        uint32 *slot = &slots_[position & slot_mask_];
        if (*slot == 0 ||
            ((*slot & ~number_mask) == tag_of(key) && marks_[(*slot & number_mask) - 1].key == key))
            return slot;
    }
}

Mark *Marks::find(uint64 key) const {
    uint32 slot = *slot_for(key);
    return slot ? &marks_[(slot & number_mask) - 1] : nullptr;
}

void Marks::seal() {
    constexpr uint32 lookahead = 16;
    slot_mask_ = pg_nextpower2_32(count_ + count_ / 2 + 2) - 1;
    slots_ = pg::allocate<uint32>(size_t{slot_mask_} + 1, context_);
    for (uint32 i = 0; i < count_; i++) {
        CHECK_FOR_INTERRUPTS();
        if (i + lookahead < count_)
            __builtin_prefetch(&slots_[marks_[i + lookahead].key & slot_mask_]);
        uint32 *slot = slot_for(marks_[i].key);
        if (*slot == 0)
            *slot = tag_of(marks_[i].key) | (i + 1);
        else {
            marks_[(*slot & number_mask) - 1].flags |= Mark::contested;
            marks_[i].flags |= Mark::contested;
        }
    }
}

bool Marks::offer_event(Mark &watermark, Mark event) {
    bool taken =
        !((watermark.flags | event.flags) & Mark::doubtful) && watermark.content[0] == event.content[0] &&
        discarded_.take_event(static_cast<Time>(event.content[1]), static_cast<Time>(watermark.content[1]));
    if (!taken)
        watermark.flags |= Mark::contested;
    return taken;
}

void Marks::finish_part(const Part &part, const Leftovers &leftovers) {
    // Splitting does not help keys whose type cannot be hashed. They are all left to be sorted.
    if (depth_ + 1 == max_depth) {
        read_marks(part.open, progress_,
                   [&](const Mark &mark) { leftovers.open_version(mark.address(), false); });
        read_marks(part.source, progress_, [&](const Mark &mark) { leftovers.source_row(mark.address()); });
        return;
    }
    Marks marks(progress_, depth_ + 1);
    read_marks(part.open, progress_, [&](const Mark &mark) { marks.add_open(mark); });
    marks.seal();
    read_marks(part.source, progress_, [&](const Mark &mark) {
        if (marks.spilled())
            marks.defer(mark);
        else if (!marks.offer(mark))
            leftovers.source_row(mark.address());
    });
    Discarded discarded = marks.finish(leftovers);
    discarded_.unchanged += discarded.unchanged;
    discarded_.stale += discarded.stale;
}

Discarded Marks::finish(const Leftovers &leftovers) {
    for (const Part &part : std::span(parts_, parts_ ? part_count : 0))
        finish_part(part, leftovers);
    for (const Mark &mark : std::span(marks_, count_)) {
        bool cancelled = mark.flags & Mark::cancelled;
        if (cancelled && !(mark.flags & Mark::contested)) {
            discarded_.unchanged++;
            continue;
        }
        CHECK_FOR_INTERRUPTS();
        bool kept = mark.flags & Mark::kept;
        if (cancelled && kept)
            leftovers.source_row(mark.content[0]);
        if (mark.flags & (Mark::contested | Mark::matters_if_absent))
            leftovers.open_version(mark.address(), cancelled && !kept);
    }
    MemoryContextDelete(context_);
    return discarded_;
}

} // namespace scd2::snapshot
