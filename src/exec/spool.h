// Rows set aside, in memory up to a limit and on disk beyond it.
#pragma once

#include "pg/columns.h"

extern "C" {
#include "utils/tuplesort.h"
}

namespace scd2::exec {

// Rows in the order in which they were added.
class Spool {
public:
    Spool(const pg::Columns &columns, int kilobytes);

    // A row to fill in and add().
    TupleTableSlot *blank() const { return blank_; }
    void add(TupleTableSlot *row) { tuplestore_puttupleslot(store_, row); }
    int64 size() const { return tuplestore_tuple_count(store_); }

    // The next row, deformed, or null.
    TupleTableSlot *next();
    void rewind() { tuplestore_rescan(store_); }
    void clear() { tuplestore_clear(store_); }
    void skip(int64 rows) { tuplestore_skiptuples(store_, rows, true); }
    // Lets SQL read the rows as the table `name`.
    void expose(const char *name) const;
    void end() { tuplestore_end(store_); }

private:
    TupleTableSlot *blank_;
    TupleTableSlot *current_;
    Tuplestorestate *store_;
};

// Rows in ascending order of their first `key_count` columns, nulls first.
class Sorter {
public:
    Sorter(const pg::Columns &columns, int key_count, int kilobytes);

    TupleTableSlot *blank() const { return blank_; }
    void add(TupleTableSlot *row) {
        tuplesort_puttupleslot(sort_, row);
        size_++;
    }
    int64 size() const { return size_; }

    // From now on current() has only its first `count` columns deformed.
    void deform_only(int count) { deformed_count_ = count; }
    // Ends the input, or starts the output over, and moves to the first row.
    void start();
    // The row that the sorter is on, deformed, or null at the end. It is valid until advance().
    TupleTableSlot *current() const { return TTS_EMPTY(current_) ? nullptr : current_; }
    void advance();
    // Copies that row whole into the current memory context, and advances.
    pg::Values take();
    // Compares the first `count` columns of two rows that start like the sorter's.
    int compare(pg::Values a, pg::Values b, int count) const;
    void end() { tuplesort_end(sort_); }

private:
    TupleTableSlot *blank_;
    TupleTableSlot *current_;
    SortSupportData *keys_;
    Tuplesortstate *sort_;
    int64 size_ = 0;
    bool sorted_ = false;
    int deformed_count_ = current_->tts_tupleDescriptor->natts;
};

} // namespace scd2::exec
