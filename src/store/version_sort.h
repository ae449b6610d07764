// Versions in order of key, start and end, in bounded memory.
#pragma once

#include "exec/spool.h"
#include "store/version.h"

namespace scd2::store {

class VersionSort {
public:
    VersionSort(const pg::Columns &key_parts, const pg::Columns &columns, int kilobytes);

    // The flag is the caller's.
    void add(const Version &version, bool flag = false);
    int64 size() const { return sorter_.size(); }
    // Ends the input, or starts the output over.
    void start() { sorter_.start(); }
    void end() { sorter_.end(); }

    bool at_end() const { return !sorter_.current(); }
    // How the next version's key compares with this one. The end comes after every key.
    int compare(pg::Values key) const {
        return at_end() ? 1 : sorter_.compare(sorter_.current(), key, key_size_);
    }
    // The next version's key, period, updated_at and whether it is a tombstone, valid until skip().
    Version peek() const { return summary_in(sorter_.current()); }
    bool flag() const { return pg::is_true(pg::get(sorter_.current(), key_size_ + flag_field)); }
    void skip() { sorter_.advance(); }
    // Skips the versions of lesser keys, and returns whether the next has this one.
    bool skip_to(pg::Values key);
    // Copies the next version into the current memory context.
    Version take();
    // The same for all versions of the next key, or of this key if it is the next.
    pg::Vec<Version> take_key();
    pg::Vec<Version> take_key(pg::Values key) { return compare(key) == 0 ? take_key() : pg::Vec<Version>(); }

private:
    // These follow the key.
    enum Field {
        start_field,
        end_field,
        open_field,
        updated_at_field,
        tombstone_field,
        flag_field,
        id_field,
        address_field,
        values_field = address_field + 2
    };

    Version summary_in(pg::Values row) const;

    int key_size_;
    int column_count_;
    exec::Sorter sorter_;
};

} // namespace scd2::store
