#include "admin/validate.h"

#include "exec/byte_sort.h"

extern "C" {
#include "port/pg_bswap.h"
}

namespace scd2::admin {
namespace {

struct KeyPeriod {
    uint64 hash;
    uint64 sortable_start;
    Timestamp end;

    static KeyPeriod of(uint64 hash, const Period &period) {
        return {hash, pg_hton64(period.start ^ PG_INT64_MIN), period.end};
    }
    Timestamp start() const { return static_cast<Timestamp>(pg_ntoh64(sortable_start)) ^ PG_INT64_MIN; }
};

struct IdKey {
    uint64 hash;
    uint64 key_hash;
};

// Sorts entries by their bytes.
template <class Entry>
class Entries {
public:
    void add(const Entry &entry) { sort_.add({reinterpret_cast<const char *>(&entry), sizeof entry}, {}); }

    // Calls `handler` for each entry and the next, if their hashes are equal.
    void each_pair(auto handler) {
        std::optional<Entry> previous;
        for (sort_.start(); std::optional<std::string_view> bytes = sort_.next_key();) {
            const Entry &entry = *reinterpret_cast<const Entry *>(bytes->data());
            if (previous && previous->hash == entry.hash)
                handler(*previous, entry);
            previous = entry;
        }
        sort_.end();
    }

private:
    exec::ByteSort sort_{maintenance_work_mem / 4};
};

} // namespace

const store::KeySet *find_suspects(store::Scan &versions, bool gaps) {
    if (!versions.hash.tells_keys_apart())
        return nullptr;
    // If more keys than this are faulty, some sound ones are examined needlessly.
    constexpr int64 expected_suspects = 2'000'000;
    auto *suspects = pg::make<store::KeySet>(expected_suspects);
    Entries<KeyPeriod> periods;
    Entries<IdKey> ids;
    versions.skim([&](pg::Values key, const Period &period, NullableDatum id) {
        const uint64 hash = versions.hash(key);
        if (!period.is_sound() || id.isnull || key.are_null(versions.key.size()))
            suspects->add(hash);
        periods.add(KeyPeriod::of(hash, period));
        if (!id.isnull) {
            const std::string_view bytes = pg::view_of(id.value);
            ids.add({XXH3_64bits(bytes.data(), bytes.size()), hash});
        }
    });
    periods.each_pair([&](const KeyPeriod &earlier, const KeyPeriod &later) {
        if (earlier.end > later.start() || (gaps && earlier.end < later.start()))
            suspects->add(later.hash);
    });
    ids.each_pair([&](const IdKey &one, const IdKey &next) {
        suspects->add(one.key_hash);
        suspects->add(next.key_hash);
    });
    return suspects;
}

} // namespace scd2::admin
