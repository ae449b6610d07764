// A query's rows, evaluated once, of which any can be kept and read again later.
#pragma once

#include "exec/heap_scan.h"
#include "exec/spool.h"

namespace scd2::exec {

class Rows {
public:
    explicit Rows(HeapScan *heap) : heap_(heap) {}
    Rows(const pg::Select &query, int kilobytes)
        : query_(query), kept_(pg::make<Spool>(pg::columns_of(query.columns()), kilobytes)) {}
    explicit Rows(Spool *rows) : kept_(rows) {}
    // In place if the query's plan allows.
    static Rows of(const pg::Select &query, int kilobytes);

    HeapScan *heap() const { return heap_; }

    // Before the scan. Rows that the planner expects to be more are not counted. A query's are spooled.
    bool are_at_most(int64 most);

    // Calls visit(row) for each row, in a memory context that is reset afterwards. It must not call SPI.
    template <class Visit>
    void scan(Visit visit) {
        if (heap_)
            return heap_->scan([&](Row &row, RowId id) {
                id_ = id;
                visit(row);
                return true;
            });
        auto visit_slot = [&](TupleTableSlot *slot) {
            slot_getallattrs(slot_ = slot);
            row_.point_at(slot->tts_values, slot->tts_isnull);
            visit(row_);
        };
        if (query_)
            return query_->stream(visit_slot);
        const pg::Scratch scratch;
        for (id_ = 0; TupleTableSlot *slot = kept_->next(); id_++)
            scratch.use([&] { visit_slot(slot); });
        kept_->rewind();
        id_ = 0;
    }

    // The id of the row being visited. It is free for a heap's row; any other has to be spooled.
    RowId keep() {
        if (!query_)
            return id_;
        kept_->add(slot_);
        return kept_->size() - 1;
    }

    // After the scan, in ascending order of id.
    Row &fetch(RowId id);
    void end();

private:
    std::optional<pg::Select> query_;
    HeapScan *heap_ = nullptr;
    double expected_ = 0;
    RowId id_ = 0; // the heap's current row, or the spool's next
    Row row_;
    TupleTableSlot *slot_ = nullptr;
    Spool *kept_ = nullptr;
};

} // namespace scd2::exec
