#include "exec/rows.h"

namespace scd2::exec {

Rows Rows::of(const pg::Select &query, int kilobytes) {
    HeapScan *heap = HeapScan::of(query.plan());
    return heap ? Rows(heap) : Rows(query, kilobytes);
}

Row &Rows::fetch(RowId id) {
    if (heap_)
        return heap_->fetch(id);
    kept_->skip(id - id_);
    id_ = id + 1;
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

} // namespace scd2::exec
