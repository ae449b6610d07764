#include "admin/suspects.h"

#include <xxhash.h>

extern "C" {
#include "utils/logtape.h"
}

namespace scd2::admin {
namespace {

// Entries, dealt by their hash into buckets that are small enough to sort quickly. A bucket that outgrows
// one block goes on to a temporary file.
template <class Entry>
class Buckets {
public:
    void add(const Entry &entry) {
        Bucket &bucket = buckets_[entry.hash % bucket_count];
        bucket.block[bucket.size++ % block_size] = entry;
        if (bucket.size % block_size == 0)
            spill(bucket);
    }

    // Calls `handler` for each entry and the one that sorts after it, if their hashes are equal.
    template <class Handler>
    void each_pair(Handler handler) {
        for (const Bucket &bucket : std::span(buckets_, bucket_count)) {
            CHECK_FOR_INTERRUPTS();
            Entry *entries = load(bucket);
            std::sort(entries, entries + bucket.size);
            for (size_t i = 1; i < bucket.size; i++)
                if (entries[i - 1].hash == entries[i].hash)
                    handler(entries[i - 1], entries[i]);
            pfree(entries);
        }
        pfree(buckets_);
        if (tapes_)
            LogicalTapeSetClose(tapes_);
    }

private:
    static constexpr size_t bucket_count = 256;
    static constexpr size_t block_size = 256;

    struct Bucket {
        std::array<Entry, block_size> block;
        size_t size;
        LogicalTape *tape;
    };

    void spill(Bucket &bucket) {
        MemoryContext outer = MemoryContextSwitchTo(context_);
        if (!tapes_)
            tapes_ = LogicalTapeSetCreate(false, nullptr, -1);
        if (!bucket.tape)
            bucket.tape = LogicalTapeCreate(tapes_);
        LogicalTapeWrite(bucket.tape, bucket.block.data(), sizeof bucket.block);
        MemoryContextSwitchTo(outer);
    }

    static Entry *load(const Bucket &bucket) {
        auto *entries = pg::allocate<Entry>(bucket.size);
        size_t held = bucket.size % block_size;
        std::copy_n(bucket.block.begin(), held, entries);
        if (bucket.tape) {
            LogicalTapeRewindForRead(bucket.tape, BLCKSZ);
            LogicalTapeRead(bucket.tape, entries + held, (bucket.size - held) * sizeof(Entry));
            LogicalTapeClose(bucket.tape);
        }
        return entries;
    }

    MemoryContext context_ = CurrentMemoryContext;
    Bucket *buckets_ = pg::allocate<Bucket>(bucket_count);
    LogicalTapeSet *tapes_ = nullptr;
};

struct KeyPeriod {
    uint64 hash;
    Timestamp start;
    Timestamp end;

    bool operator<(const KeyPeriod &other) const {
        return hash != other.hash ? hash < other.hash : start < other.start;
    }
};

struct IdKey {
    uint64 hash;
    uint64 key;

    bool operator<(const IdKey &other) const { return hash < other.hash; }
};

uint64 hash_text(Datum value) {
    std::string_view bytes = pg::view_of(value);
    return XXH3_64bits(bytes.data(), bytes.size());
}

} // namespace

const KeySet *find_suspects(Versions &versions, bool gaps) {
    if (!versions.hash_tells_keys_apart())
        return nullptr;
    // If more keys than this are faulty, some sound ones are examined needlessly.
    constexpr int64 expected_suspects = 2'000'000;
    auto *suspects = pg::make<KeySet>(expected_suspects);
    Buckets<KeyPeriod> periods;
    Buckets<IdKey> ids;
    versions.skim([&](const TupleTableSlot *key, const Period &period, NullableDatum id) {
        uint64 hash = versions.hash(key);
        if (!period.is_sound() || id.isnull || versions.is_null(key))
            suspects->add(hash);
        periods.add({hash, period.start, period.end});
        if (!id.isnull)
            ids.add({hash_text(id.value), hash});
    });
    periods.each_pair([&](const KeyPeriod &earlier, const KeyPeriod &later) {
        if (earlier.end > later.start || (gaps && earlier.end < later.start))
            suspects->add(later.hash);
    });
    ids.each_pair([&](const IdKey &one, const IdKey &other) {
        suspects->add(one.key);
        suspects->add(other.key);
    });
    return suspects;
}

} // namespace scd2::admin
