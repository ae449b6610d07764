// Rows that a finder wants to read again.
#pragma once

#include "exec/rows.h"
#include "pg/progress.h"
#include "store/budget.h"

namespace scd2::snapshot {

// Row ids, gathered in any order and visited in ascending order, each with a flag.
class RowIds {
public:
    RowIds() : sorter_({{"id", INT8OID}}, 1, store::list_kilobytes()) {}

    void add(exec::RowId row_id, bool flag) {
        pg::set(sorter_.blank(), 0, pg::nullable(row_id << 1 | flag));
        sorter_.add(sorter_.blank());
    }

    int64 size() const { return sorter_.size(); }
    void end() { sorter_.end(); }

    void visit_all(pg::Progress &progress, pg::Callback<void(exec::RowId, bool)> visit) {
        pg::Scratch scratch;
        for (sorter_.start(); TupleTableSlot *row = sorter_.current(); sorter_.advance()) {
            progress.count_row();
            uint64 entry = DatumGetInt64(row->tts_values[0]);
            scratch.use([&] { visit(entry >> 1, entry & 1); });
        }
        sorter_.end();
    }

private:
    exec::Sorter sorter_;
};

} // namespace scd2::snapshot
