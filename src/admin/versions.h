// Reading a history table, quickly as it lies or key by key.
//
// Sorting a whole table is slow, and most tasks concern few keys. So they skim it to find those, and then
// read only their versions in order.
#pragma once

#include "admin/address.h"
#include "pg/hash_filter.h"
#include "pg/progress.h"
#include "pg/spool.h"
#include "table/history.h"

namespace scd2::admin {

struct Period {
    Timestamp start; // -infinity if it is not dated
    Timestamp end;   // infinity if it is open
    bool dated;
    bool open;

    // Whether there is any moment at which it is valid.
    bool is_sound() const { return dated && start < end; }
    bool operator==(const Period &) const = default;
};

struct Version {
    Period period;
    NullableDatum id;
    std::optional<Timestamp> updated_at;
    bool tombstone;
    NullableDatum *key;    // equal keys may be spelled differently
    Address address;       // if it was asked for
    NullableDatum *values; // of the columns that were asked for
};

// Keys, by their hashes, in bounded memory. It may hold some that were never added.
class KeySet {
public:
    explicit KeySet(int64 most) : most_(most) {}

    void add(uint64 hash);
    bool may_hold(uint64 hash) const { return filter_ && filter_->may_hold(hash); }
    bool empty() const { return !filter_; }

private:
    MemoryContext context_ = CurrentMemoryContext;
    int64 most_;
    std::optional<pg::HashFilter> filter_;
};

// Reads under the active snapshot. A slot named `key` starts with the values of the key's parts.
class Versions {
public:
    Versions(const table::History &history, const table::Key &key);

    void skim(pg::Callback<void(const TupleTableSlot *key, const Period &, NullableDatum id)> handler);

    struct Wanted {
        const KeySet *keys = nullptr; // null for all
        bool addresses = false;
        pg::Columns columns = {};
    };
    // Hands over the versions in order of key, start and end, and says whether each is its key's last. The
    // handler runs in a memory context that is reset after each.
    void each_version(const Wanted &wanted,
                      pg::Callback<void(const TupleTableSlot *key, const Version &, bool last)> handler);

    // The same, with all of a key's versions in memory at once.
    void each_key(const Wanted &wanted,
                  pg::Callback<void(const TupleTableSlot *key, std::span<Version>)> handler);

    // These take a row that starts with a key. Equal keys have equal hashes.
    uint64 hash(const TupleTableSlot *row) const;
    // False if a part's type has no hash function, so that different keys may all have one hash.
    bool hash_tells_keys_apart() const;
    // The key as this version spells it, valid until the next call.
    const TupleTableSlot *key_of(const Version &version) const;
    bool is_null(const TupleTableSlot *row) const;
    // An object from each part's name to its value.
    NullableDatum json(const TupleTableSlot *row) const;
    // "[start, end)"
    const char *describe(const Period &period) const;

    const table::History &history;
    const table::Key &key;
    pg::Progress progress;

private:
    struct PartHash {
        bool by_value;
        FmgrInfo *function;
        Oid collation;
    };

    const char *select_sql(const pg::Strings &more) const;
    Period period_in(const TupleTableSlot *row) const;
    pg::Sorter *sort(const Wanted &wanted);
    Version copy_version(const TupleTableSlot *row, const Wanted &wanted) const;

    pg::Vec<PartHash> hashes_;
    pg::Evaluator json_;
    TupleTableSlot *spelling_;
    Oid start_type_;
    Oid end_type_;
    Timestamp far_future_;
};

} // namespace scd2::admin
