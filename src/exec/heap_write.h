// Writing to a table without the executor, where an INSERT or UPDATE would do no more than this does.
#pragma once

#include "pg/columns.h"

extern "C" {
#include "access/heapam.h"
}

namespace scd2::exec {

class HeapWriter {
public:
    // Whether the locked table is a plain one that the caller may write whole, with no trigger, rule,
    // policy or child, and with nothing to put in the columns other than `columns`.
    static bool can_write(Oid relid, const pg::Strings &columns);

    HeapWriter(Oid relid, const pg::Strings &columns);

    // The row holds the values of `columns`.
    void insert(const TupleTableSlot *row);
    // Sets one column of a row. Returns false if another command has changed the row first.
    bool update(ItemPointerData tid, AttrNumber column, NullableDatum value);
    void end();

private:
    static constexpr int batch_rows = 1000;
    static constexpr size_t batch_bytes = 64 * 1024;

    void flush();

    Relation relation_;
    EState *estate_;
    ResultRelInfo *target_;
    pg::Vec<int> positions_;
    TupleTableSlot *values_;
    TupleTableSlot *old_row_;
    TupleTableSlot *new_row_;
    BulkInsertState bulk_;
    BufferAccessStrategy ring_;
    size_t written_bytes_ = 0;
    std::array<TupleTableSlot *, batch_rows> batch_{};
    int batched_rows_ = 0;
    size_t batched_bytes_ = 0;
    bool checked_identity_ = false;
};

} // namespace scd2::exec
