// Returning a function's rows as they are made. A history's changes, or a join, can be larger than the disk.
#pragma once

#include "pg/columns.h"

extern "C" {
#include "access/relation.h"
}

namespace scd2::lookup {

// Rows that are made but not yet returned. They go to disk if there are many.
class ResultStream {
public:
    explicit ResultStream(FunctionCallInfo call);

    // Values beyond the function's columns are ignored.
    template <class... Values>
    void add(Values... row) {
        std::array values{row.value...};
        std::array nulls{row.isnull...};
        put(values.data(), nulls.data());
    }

    // The next row, which lasts until the next call. After none, rows may be added again.
    std::optional<Datum> take();
    // Keeps this session from altering a table until the last row is returned.
    void depend_on(Oid table) { tables_.push(relation_open(table, NoLock)); }
    void close();

private:
    void put(Datum *values, bool *nulls);

    pg::Vec<Relation> tables_;
    TupleDesc columns_;
    MemoryContext memory_;
    List *rows_ = NIL;
    int taken_ = 0;
    size_t bytes_ = 0;
    Tuplestorestate *overflow_;
    TupleTableSlot *overflow_row_;
};

// Makes a function's rows. The base class serves a function that adds them all at the start.
class Producer {
public:
    // Does a little more of the work, which may add rows to the output. Returns false when all is done.
    virtual bool advance() { return false; }
    // Also called when the caller wants no more rows, but not after an error.
    virtual void close() {}
};

// The body of a set-returning function. `start` runs once, in a memory context that lasts until the end.
Datum stream_rows(FunctionCallInfo fcinfo, pg::Callback<Producer *(ResultStream &)> start);

} // namespace scd2::lookup
