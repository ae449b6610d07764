#include "pg/rows.h"

namespace scd2::pg {

Rows::Rows(const Select &query, HeapScan *heap, int kilobytes)
    : query_(query), heap_(heap),
      kept_(heap ? nullptr : make<Spool>(columns_of(query.columns()), kilobytes)) {}

Row &Rows::fetch(Address address) {
    if (heap_)
        return heap_->fetch(address);
    kept_->skip(address - address_);
    address_ = address + 1;
    TupleTableSlot *slot = kept_->next();
    row_.point_at(slot->tts_values, slot->tts_isnull);
    return row_;
}

void Rows::end() {
    if (heap_)
        heap_->end();
    else
        kept_->end();
}

} // namespace scd2::pg
