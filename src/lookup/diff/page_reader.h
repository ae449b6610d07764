// Finding a window's versions in the table's pages, with parallel workers if the table is large.
#pragma once

#include "exec/shared_scan.h"
#include "exec/sort_key.h"
#include "lookup/diff/window.h"
#include "store/key_hash.h"
#include "table/key_reader.h"

namespace scd2::lookup {

struct Selected {
    uint64 key_hash;
    std::string_view order; // sorts as OrderedVersions must
    std::string_view tuple; // of the table's row type
};

// Most open versions span the window, and few of them are needed, so only their hash and place are kept.
struct Spanning {
    uint64 key_hash;
    exec::RowId address;
};

// Receives the versions that a PageReader finds. They are valid only during the call.
class Finds {
public:
    virtual void add_selected(const Selected &version) = 0;
    virtual void add_spanning(std::span<const Spanning> versions) = 0;
};

class PageReader {
public:
    // Whether the key can be sorted as bytes, and the times need no conversion.
    static bool can_read(const Table &target);

    // The heap's rows must have all of the table's columns.
    PageReader(const Table &target, const Window &window, exec::HeapScan &heap, Finds &finds);

    void read_all();
    void read(exec::Share &share);
    // A spanning version in full, valid until the next call.
    Selected read_again(exec::RowId address);

private:
    Selected in_full(exec::Row &row);
    void flush_spanning();

    const Table &target_;
    const Window window_;
    exec::HeapScan &heap_;
    Finds &finds_;
    const int start_;
    const int end_;
    table::KeyReader key_of_;
    store::KeyHash hash_;
    exec::SortKey order_;
    std::array<Spanning, 500> spanning_;
    size_t spanning_count_ = 0;
};

} // namespace scd2::lookup
