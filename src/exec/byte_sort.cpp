#include "exec/byte_sort.h"

#include <bit>
#include <numeric>

extern "C" {
#include "commands/tablespace.h"
#include "port/pg_bswap.h"
}

namespace scd2::exec {
namespace {

constexpr size_t largest_batch = size_t{4} * 1024 * 1024;
constexpr size_t tape_buffer_size = size_t{2} * BLCKSZ;
constexpr size_t fewest_merged_runs = 4;
constexpr size_t most_compared_entries = 32;

} // namespace

inline ByteSort::Entry ByteSort::Entry::of(const Record *record) {
    Entry entry{{}, record};
    if (record->key_size >= sizeof(entry.prefix))
        memcpy(entry.prefix.data(), record->key().data(), sizeof(entry.prefix));
    else
        memcpy(entry.prefix.data(), record->key().data(), record->key_size);
    for (uint64 &word : entry.prefix)
        word = pg_ntoh64(word);
    return entry;
}

inline bool ByteSort::Entry::operator<(const Entry &other) const {
    if (prefix[0] != other.prefix[0])
        return prefix[0] < other.prefix[0];
    if (prefix[1] != other.prefix[1])
        return prefix[1] < other.prefix[1];
    return record->key() < other.record->key();
}

// Returns false at the end of the run.
bool ByteSort::Run::advance() {
    const Record *record = nullptr;
    if (tape) {
        Record header;
        if (LogicalTapeRead(tape, &header, sizeof(header)) == 0)
            return false;
        record = new (buffer) Record(header);
        LogicalTapeRead(tape, buffer + sizeof(header), header.size() - sizeof(header));
    } else {
        if (rest == end)
            return false;
        record = reinterpret_cast<const Record *>(rest);
        rest += record->size();
        // There are more runs than the processor can follow by itself.
        __builtin_prefetch(rest + 2 * PG_CACHE_LINE_SIZE);
    }
    head = Entry::of(record);
    return true;
}

void ByteSort::Run::close() {
    if (!tape)
        return;
    LogicalTapeClose(tape);
    pfree(buffer);
}

ByteSort::ByteSort(int kilobytes)
    : context_(AllocSetContextCreate(CurrentMemoryContext, "scd2 sort", ALLOCSET_DEFAULT_SIZES)),
      batch_size_(std::min(kilobytes * size_t{1024} / 2, largest_batch)),
      memory_left_(kilobytes * size_t{1024} - batch_size_) {}

void ByteSort::add(std::string_view key, std::string_view value) {
    const Record header{static_cast<uint32>(key.size()), static_cast<uint32>(value.size())};
    const size_t needed = header.size() + sizeof(Entry);
    auto fits = [&] {
        return needed <= static_cast<size_t>(reinterpret_cast<char *>(entries_) - batch_free_);
    };
    if (!fits())
        flush_batch();
    if (!fits()) {
        if (batch_)
            pfree(batch_);
        size_t size = MAXALIGN(std::max(batch_size_, needed));
        batch_free_ = batch_ = static_cast<char *>(MemoryContextAllocHuge(context_, size));
        entries_ = entries_end_ = reinterpret_cast<Entry *>(batch_ + size);
    }
    const Record *record = new (batch_free_) Record(header);
    value.copy(batch_free_ + sizeof(header), value.size());
    key.copy(batch_free_ + sizeof(header) + value.size(), key.size());
    *--entries_ = Entry::of(record);
    batch_free_ += header.size();
    largest_record_ = std::max(largest_record_, header.size());
}

// Deals the entries into piles by the first eight bits in which their prefixes differ, and sorts each pile.
// That spares most comparisons, whose outcomes the processor cannot predict.
void ByteSort::sort(std::span<Entry> entries) {
    std::array<uint64, 2> differing{};
    if (entries.size() > most_compared_entries)
        for (const Entry &entry : entries)
            for (int word : {0, 1})
                differing[word] |= entry.prefix[word] ^ entries[0].prefix[word];
    const int word = differing[0] ? 0 : 1;
    if (!differing[word])
        return std::sort(entries.begin(), entries.end());
    const int shift = std::max<int>(std::bit_width(differing[word]), 8) - 8;
    auto pile_of = [&](const Entry &entry) -> uint8 { return entry.prefix[word] >> shift; };

    std::array<uint32, 256> next{}, ends{};
    for (const Entry &entry : entries)
        ends[pile_of(entry)]++;
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    std::copy(ends.begin(), ends.end() - 1, next.begin() + 1);
    for (uint32 pile = 0, start = 0; pile < ends.size(); start = ends[pile++]) {
        // Each swap puts one entry in its pile, and need not wait for the swap before it.
        while (next[pile] < ends[pile])
            for (uint32 i = next[pile]; i < ends[pile]; i++)
                std::swap(entries[i], entries[next[pile_of(entries[i])]++]);
        if (ends[pile] - start > 1)
            sort(entries.subspan(start, ends[pile] - start));
    }
}

void ByteSort::flush_batch() {
    const size_t size = batch_free_ - batch_;
    if (size == 0)
        return;
    MemoryContext outer = MemoryContextSwitchTo(context_);
    std::span entries(entries_, entries_end_);
    sort(entries);
    if (size <= memory_left_) {
        memory_left_ -= size;
        char *place = static_cast<char *>(MemoryContextAllocHuge(context_, size));
        runs_.push(pg::make<Run>(Run{{}, place, place + size, nullptr, nullptr}));
        for (const Entry &entry : entries)
            place = std::copy_n(reinterpret_cast<const char *>(entry.record), entry.record->size(), place);
    } else {
        LogicalTape *tape = new_tape();
        for (const Entry &entry : entries)
            LogicalTapeWrite(tape, const_cast<Record *>(entry.record), entry.record->size());
        keep_tape(tape);
    }
    batch_free_ = batch_;
    entries_ = entries_end_;
    MemoryContextSwitchTo(outer);
}

LogicalTape *ByteSort::new_tape() {
    if (!tapes_) {
        PrepareTempTablespaces();
        tapes_ = LogicalTapeSetCreate(false, nullptr, -1);
    }
    return LogicalTapeCreate(tapes_);
}

void ByteSort::keep_tape(LogicalTape *tape) {
    LogicalTapeRewindForRead(tape, tape_buffer_size);
    runs_.push(pg::make<Run>(Run{{}, nullptr, nullptr, tape, nullptr}));
}

void ByteSort::start() {
    flush_batch();
    if (batch_)
        pfree(batch_);
    MemoryContext outer = MemoryContextSwitchTo(context_);
    // The tapes' buffers take the batch's place, so only so many can be read at once.
    const size_t most = std::max(batch_size_ / (tape_buffer_size + largest_record_), fewest_merged_runs);
    size_t first = 0;
    for (size_t left = runs_.size(); tapes_ && left > most; left = runs_.size() - first) {
        const size_t count = std::min(most, left - most + 1);
        begin_merge({runs_.begin() + first, count});
        LogicalTape *tape = new_tape();
        while (const Record *record = next_merged())
            LogicalTapeWrite(tape, const_cast<Record *>(record), record->size());
        keep_tape(tape);
        first += count;
    }
    begin_merge({runs_.begin() + first, runs_.end()});
    MemoryContextSwitchTo(outer);
}

void ByteSort::begin_merge(std::span<Run *> runs) {
    for (Run *run : runs) {
        if (run->tape)
            run->buffer = static_cast<char *>(MemoryContextAllocHuge(context_, largest_record_));
        run->advance();
    }
    std::sort(runs.begin(), runs.end(), [](const Run *a, const Run *b) { return a->head < b->head; });
    merging_ = runs;
    head_taken_ = false;
}

const ByteSort::Record *ByteSort::next_merged() {
    CHECK_FOR_INTERRUPTS();
    if (merging_.empty())
        return nullptr;
    if (!std::exchange(head_taken_, true))
        return merging_[0]->head.record;

    Run *moved = merging_[0];
    if (!moved->advance()) {
        moved->close();
        moved = merging_.back();
        merging_ = merging_.first(merging_.size() - 1);
        if (merging_.empty())
            return nullptr;
    }
    size_t hole = 0;
    for (size_t child = 1; child < merging_.size(); child = 2 * hole + 1) {
        child += child + 1 < merging_.size() && merging_[child + 1]->head < merging_[child]->head;
        if (!(merging_[child]->head < moved->head))
            break;
        merging_[hole] = merging_[child];
        hole = child;
    }
    merging_[hole] = moved;
    return merging_[0]->head.record;
}

std::optional<std::string_view> ByteSort::next() {
    const Record *record = next_merged();
    return record ? std::optional(record->value()) : std::nullopt;
}

std::optional<std::string_view> ByteSort::next_key() {
    const Record *record = next_merged();
    return record ? std::optional(record->key()) : std::nullopt;
}

void ByteSort::end() {
    if (tapes_)
        LogicalTapeSetClose(tapes_);
    MemoryContextDelete(context_);
}

} // namespace scd2::exec
