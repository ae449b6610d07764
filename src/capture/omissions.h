// Where the values come from that the log leaves out.
//
// An update omits each large value that it does not change. The row's previous change has it, or else the
// open version. But a version need not hold the latest value of a column that is not tracked, so that is read
// from the source, which still has it unless a later change of the backlog replaced it. The value is then
// gone, so the version's stands in, and the run raises an alert.
#pragma once

#include "capture/changes.h"
#include "store/key_hash.h"
#include "store/key_list.h"

extern "C" {
#include "storage/buffile.h"
#include "utils/hsearch.h"
}

namespace scd2::capture {

// How far an open version's value can stand for the row's.
enum class Trust { none, outdated, exact };

struct Precedents {
    bool has_holes;        // the row may have changed unseen, so that no earlier or later value will do
    pg::Vec<Trust> stored; // for each column

    Precedents(const snapshot::Plan &plan, bool has_holes, bool versions_are_sound);
};

// The source's present values in the columns that are large enough to be omitted.
class PresentValues {
public:
    explicit PresentValues(const snapshot::Plan &plan);

    // `wanted` has a flag for each column.
    void ask(pg::Values key, const bool *wanted);
    void fetch(snapshot::SourceRows &source);
    // Keys must come in order. Calls the handler for each wanted column, with a copy of its value.
    void take(pg::Values key, pg::Callback<void(int column, NullableDatum)> handler);
    void end();

private:
    const snapshot::Plan &plan_;
    const int key_size_;
    exec::Spool keys_;  // and their flags
    exec::Sorter rows_; // the key, the flags and the columns
};

// Follows the rows that change their key while a value is omitted, and so need that of another key.
class Moves {
public:
    Moves(const snapshot::Plan &plan, const Precedents &precedents);

    // Returns whether the change is such an arrival, and is left for resolve().
    bool defer(const Change &change);
    // Hands over those changes, with the values that could be found.
    void resolve(Changes &changes, pg::Callback<void(const Change &)> handler);

private:
    struct Entry {
        XXH128_hash_t key;
        bool present;
        int file;
        off_t offset; // of the key's latest row
    };

    Entry *find(pg::Values key, HASHACTION action = HASH_FIND) const;
    void remember(Entry &entry, pg::Values row, const bool *unknown);
    void fill_in(Change &change, const Entry *from) const;

    const snapshot::Plan &plan_;
    const Precedents &precedents_;
    const store::KeyHash hash_;
    store::KeyList old_keys_;
    int64 deferred_ = 0;
    HTAB *entries_;
    TupleDesc fields_; // the columns, and the flags of those that are not known
    BufFile *rows_ = nullptr;
    Entry end_{};
};

// Flags, one for each column, as a bytea.
NullableDatum pack_flags(const bool *flags, int count);
const bool *flags_in(NullableDatum packed);

} // namespace scd2::capture
