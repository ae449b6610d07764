#include "lookup/join/hash_table.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::lookup {

JoinTable::JoinTable(const Join &join, const Equations &equations)
    : join_(join), equations_(equations),
      // Its first block is kept, and holds a usual part of a sorted join.
      context_(AllocSetContextCreate(CurrentMemoryContext, "scd2 join", 64 * 1024, 64 * 1024,
                                     ALLOCSET_DEFAULT_MAXSIZE)) {
    clear();
}

void JoinTable::clear() {
    MemoryContextReset(context_);
    MemoryContext outer = MemoryContextSwitchTo(context_);
    entries_ = {};
    MemoryContextSwitchTo(outer);
}

void JoinTable::add(const TupleTableSlot *b, uint32 hash) {
    MemoryContext outer = MemoryContextSwitchTo(context_);
    auto copy = [&](int column) {
        Form_pg_attribute type = TupleDescAttr(b->tts_tupleDescriptor, column);
        return datumCopy(b->tts_values[column], type->attbyval, type->attlen);
    };
    Entry entry{hash,
                0,
                {JoinVersion::in(b).period, copy(JoinVersion::width - 1)},
                pg::allocate<Datum>(equations_.size())};
    for (int i = 0; i < equations_.size(); i++)
        entry.operands[i] = copy(JoinVersion::width + i);
    entries_.push(entry);
    MemoryContextSwitchTo(outer);
}

void JoinTable::arrange() {
    if (entries_.empty())
        return;
    auto order = [](const Entry &entry) { return std::pair(entry.hash, entry.version.period.start); };
    if (!std::ranges::is_sorted(entries_, {}, order))
        std::ranges::sort(entries_, {}, order);

    const size_t bucket_count = entries_.size() / 4 + 1;
    least_hash_ = entries_[0].hash;
    bucket_scale_ = (uint64{bucket_count} << 32) / (uint64{entries_.last().hash} - least_hash_ + 1);
    buckets_ = pg::allocate<const Entry *>(bucket_count + 1, context_);
    size_t filled = 0;
    const Entry *previous = nullptr;
    for (Entry &entry : entries_) {
        entry.reach = entry.version.period.end;
        if (previous && previous->hash == entry.hash)
            entry.reach = std::max(entry.reach, previous->reach);
        while (filled <= bucket_of(entry.hash))
            buckets_[filled++] = &entry;
        previous = &entry;
    }
    std::fill(buckets_ + filled, buckets_ + bucket_count + 1, entries_.end());
}

// The rest of the hash's bucket, without the entries that certainly end by `start`.
std::span<const JoinTable::Entry> JoinTable::from_first_overlap(uint32 hash, TimestampTz start) const {
    if (entries_.empty() || hash < least_hash_ || hash > entries_.last().hash)
        return {};
    const Entry *end = buckets_[bucket_of(hash) + 1];
    auto is_before = [&](const Entry &entry) {
        return entry.hash < hash || (entry.hash == hash && entry.reach <= start);
    };
    return {std::partition_point(buckets_[bucket_of(hash)], end, is_before), end};
}

void JoinTable::join(const TupleTableSlot *row, std::optional<uint32> hash) const {
    const JoinVersion a = JoinVersion::in(row);
    TimestampTz reached = a.period.start;
    for (const Entry &entry : hash ? from_first_overlap(*hash, a.period.start) : std::span<const Entry>()) {
        CHECK_FOR_INTERRUPTS();
        const JoinVersion &b = entry.version;
        if (entry.hash != hash || b.period.start >= a.period.end)
            break;
        if (b.period.end <= a.period.start || !equations_.hold(row, entry.operands))
            continue;
        Span match = a.period.within(b.period);
        join_.add_gap({reached, match.start}, a.row);
        join_.add_match(match, a.row, b.row);
        reached = std::max(reached, match.end);
    }
    join_.add_gap({reached, a.period.end}, a.row);
}

} // namespace scd2::lookup
