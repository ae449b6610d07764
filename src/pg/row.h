// One row of a query's result, whether the executor delivered it or it lies in a heap page.
#pragma once

#include "pg/columns.h"

namespace scd2::pg {

// Valid until the next row is read.
class Row {
public:
    // For rows whose values are handed over ready.
    explicit Row(int width);
    // For a table's tuples, where output column i is attribute positions[i], counting from 0.
    Row(TupleDesc descriptor, const Vec<int> &positions);

    // `tuple` is the one that the values were made from, if any.
    void point_at(Datum *values, bool *nulls, HeapTupleHeader tuple = nullptr) {
        tuple_ = tuple;
        values_ = values;
        nulls_ = nulls;
    }
    void point_at(HeapTupleHeader tuple) {
        tuple_ = tuple;
        deformed_ = 0;
        offset_ = 0;
    }

    // A tuple is deformed only as far as it is read, so reading the last column first is fastest.
    NullableDatum operator[](int column) {
        int position = positions_[column];
        if (position >= deformed_)
            deform(position + 1);
        return {values_[position], nulls_[position]};
    }

    // Cheaper than reading the value.
    bool is_null(int column) {
        int position = positions_[column];
        if (position < deformed_ || position >= static_cast<int>(HeapTupleHeaderGetNatts(tuple_)))
            return (*this)[column].isnull;
        return (tuple_->t_infomask & HEAP_HASNULL) && att_isnull(position, tuple_->t_bits);
    }

    // Null unless the row lies in a heap page.
    HeapTupleHeader tuple() const { return tuple_; }

private:
    struct Attribute {
        int16 length;
        uint8 alignment_mask;
        bool by_value;
    };

    void deform(int count);

    const int *positions_;
    Datum *values_ = nullptr;
    bool *nulls_ = nullptr;
    HeapTupleHeader tuple_ = nullptr;
    int deformed_ = 0;
    uint32 offset_ = 0;
    const Attribute *attributes_ = nullptr;
    TupleDesc descriptor_ = nullptr;
};

} // namespace scd2::pg
