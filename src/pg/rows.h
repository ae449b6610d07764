// A query's rows, evaluated once, of which any can be kept and read again later.
#pragma once

#include "pg/heap_scan.h"
#include "pg/spool.h"

namespace scd2::pg {

class Rows {
public:
    // Reads from `heap` if there is one, and otherwise runs the query.
    Rows(const Select &query, HeapScan *heap, int kilobytes);

    HeapScan *heap() const { return heap_; }

    // Calls visit(row) for each row, in a memory context that is reset afterwards. It must not call SPI.
    template <class Visit>
    void scan(Visit visit) {
        if (heap_)
            return heap_->scan([&](Row &row, Address address) {
                address_ = address;
                visit(row);
                return true;
            });
        query_.stream([&](TupleTableSlot *slot) {
            slot_getallattrs(slot_ = slot);
            row_.point_at(slot->tts_values, slot->tts_isnull);
            visit(row_);
        });
    }

    // The address of the row being visited. It is free for a heap's row; any other has to be spooled.
    Address keep() {
        if (heap_)
            return address_;
        kept_->add(slot_);
        return kept_->size() - 1;
    }

    // After the scan, in ascending order of address.
    Row &fetch(Address address);
    void end();

private:
    Select query_;
    HeapScan *heap_;
    Address address_ = 0; // the heap's current row, or the spool's next
    Row row_;
    TupleTableSlot *slot_ = nullptr;
    Spool *kept_;
};

} // namespace scd2::pg
