// Going through a whole history table, quickly as it lies or key by key.
//
// Sorting a table is slow, and most tasks concern few keys. So they skim it to find those, and then read only
// their versions in order.
#pragma once

#include "pg/progress.h"
#include "store/key_hash.h"
#include "store/reader.h"
#include "store/version_sort.h"

namespace scd2::store {

// Reads under the active snapshot. Handlers run in a memory context that is reset after each call.
class Scan {
public:
    Scan(const table::History &history, const table::Key &key);

    void skim(pg::Callback<void(pg::Values key, const Period &, NullableDatum id)> handler);

    struct Wanted {
        const KeySet *keys = nullptr; // null for all
        bool addresses = false;
        pg::Columns columns = {};
        const char *table = nullptr; // in place of its name
        bool in_key_order = true;    // otherwise in that of Key::sortable()
        // Adds versions that are not stored, to be handed over among the others. It is called before `keys`
        // is used.
        const pg::Callback<void(VersionSort &)> *more = nullptr;
    };
    VersionSort sort(const Wanted &wanted);
    // In order of key, start and end. The handler also hears whether a version is its key's last.
    void each_version(const Wanted &wanted, pg::Callback<void(const Version &, bool last)> handler);
    // The same, with all of a key's versions in memory at once.
    void each_key(const Wanted &wanted, pg::Callback<void(const pg::Vec<Version> &)> handler);

    const table::History &history;
    const table::Key &key;
    const KeyHash hash;
    pg::Progress progress;

private:
    void read(Reader &reader, const char *table, bool addresses,
              pg::Callback<void(exec::Row &, const Address &)> handler);
    void in_order(const Wanted &wanted, pg::Callback<void(VersionSort &)> take_some);
};

} // namespace scd2::store
