#include "exec/rows.h"

namespace scd2::exec {

Rows Rows::of(const pg::Select &query, int kilobytes) {
    PlannedStmt *plan = query.plan();
    HeapScan *heap = HeapScan::of(plan);
    Rows rows = heap ? Rows(heap) : Rows(query, kilobytes);
    rows.expected_ = plan->planTree->plan_rows;
    return rows;
}

bool Rows::are_at_most(int64 most) {
    // The most that the planner assumes of a small table without statistics, or of a function.
    constexpr int64 blind_guess = 2550;
    if (expected_ > static_cast<double>(std::max(most, blind_guess)))
        return false;
    if (heap_) {
        int64 count = 0;
        heap_->scan([&](Row &, RowId) { return ++count <= most; });
        return count <= most;
    }
    if (query_)
        std::exchange(query_, std::nullopt)->stream([&](TupleTableSlot *slot) { kept_->add(slot); });
    return kept_->size() <= most;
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
