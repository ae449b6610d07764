// Rows as text that reads the same on every node, whatever its settings.
#pragma once

#include "pg/columns.h"

namespace scd2::citus {

class RowText {
public:
    explicit RowText(TupleDesc columns);

    Datum write(Datum record);
    Datum write(const TupleTableSlot *row);
    // Valid until the next call, in the current memory context.
    TupleTableSlot *read(const char *text);

private:
    void with_settings(pg::Callback<void()> body) const;

    TupleTableSlot *row_;
    FmgrInfo input_;
    FmgrInfo output_;
    bool needs_all_settings_ = false;
};

} // namespace scd2::citus
