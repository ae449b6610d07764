#include "admin/validate.h"

#include "exec/byte_sort.h"

extern "C" {
#include "port/pg_bswap.h"
}

namespace scd2::admin {
namespace {

// Sorts entries by their hash and then their time.
class Entries {
public:
    struct Entry {
        uint64 hash;
        uint64 other;
        Timestamp time = 0;
    };

    void add(const Entry &entry) {
        const std::array order{entry.hash, pg_hton64(entry.time ^ PG_INT64_MIN)};
        sort_.add({reinterpret_cast<const char *>(&order), sizeof order},
                  {reinterpret_cast<const char *>(&entry), sizeof entry});
    }

    // Calls `handler` for each entry and the next, if their hashes are equal.
    template <class Handler>
    void each_pair(Handler handler) {
        std::optional<Entry> previous;
        for (sort_.start(); std::optional<std::string_view> bytes = sort_.next();) {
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
    Entries periods; // a key, a version's end and its start
    Entries ids;     // an id and its key
    versions.skim([&](pg::Values key, const Period &period, NullableDatum id) {
        const uint64 hash = versions.hash(key);
        if (!period.is_sound() || id.isnull || key.are_null(versions.key.size()))
            suspects->add(hash);
        periods.add({hash, static_cast<uint64>(period.end), period.start});
        if (!id.isnull) {
            const std::string_view bytes = pg::view_of(id.value);
            ids.add({XXH3_64bits(bytes.data(), bytes.size()), hash});
        }
    });
    periods.each_pair([&](const Entries::Entry &earlier, const Entries::Entry &later) {
        if (const auto end = static_cast<Timestamp>(earlier.other);
            end > later.time || (gaps && end < later.time))
            suspects->add(later.hash);
    });
    ids.each_pair([&](const Entries::Entry &one, const Entries::Entry &next) {
        suspects->add(one.other);
        suspects->add(next.other);
    });
    return suspects;
}

} // namespace scd2::admin
