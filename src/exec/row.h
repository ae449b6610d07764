// One row of a query's result, whether the executor delivered it or it lies in a heap page.
#pragma once

#include "pg/columns.h"

namespace scd2::exec {

inline HeapTupleData tuple_in(const void *bytes, size_t length) {
    return {
        static_cast<uint32>(length), {}, InvalidOid, static_cast<HeapTupleHeader>(const_cast<void *>(bytes))};
}

// Valid until the next row is read.
class Row {
public:
    // For rows whose values are handed over ready.
    Row() = default;
    // For a table's tuples, where output column i is attribute positions[i], counting from 0.
    Row(TupleDesc descriptor, const pg::Vec<int> &positions);

    static Row of(pg::Values values) {
        Row row;
        row.point_at(values.datums, values.nulls);
        return row;
    }
    static Row of(TupleTableSlot *slot) {
        slot_getallattrs(slot);
        return of(pg::Values(slot));
    }

    // `origin` is the tuple that the values were made from, if any.
    void point_at(const Datum *values, const bool *nulls, HeapTupleHeader origin = nullptr) {
        values_ = values;
        nulls_ = nulls;
        tuple_ = origin;
    }
    void point_at(HeapTupleHeader tuple, uint32 length) {
        tuple_ = tuple;
        length_ = length;
        walked_ = 0;
        offset_ = 0;
    }

    // A tuple is walked only as far as it is read, so reading the last column first is fastest.
    pg_attribute_always_inline NullableDatum operator[](int column) {
        if (values_)
            return {values_[column], nulls_[column]};
        const int position = positions_[column];
        if (position >= stored_count())
            return missing(position);
        if (lacks(position))
            return pg::null_value;
        if (position > 0 && position >= walked_)
            walk(position + 1);
        const Attribute attribute = attributes_[position];
        return pg::present(fetch_att(data() + offsets_[position], attribute.by_value, attribute.length));
    }

    // For a heap tuple's bigint or time. If only such columns follow, it is found from the tuple's end.
    pg_attribute_always_inline std::optional<int64> word(int column) {
        const int position = positions_[column];
        if (position < first_trailing_word_ || position >= stored_count())
            return pg::number_in((*this)[column]);
        if (lacks(position))
            return std::nullopt;
        const auto *word =
            reinterpret_cast<const int64 *>(reinterpret_cast<const char *>(tuple_) + length_) - 1;
        for (int later = position + 1; later < stored_count(); later++)
            word -= !lacks(later);
        return *word;
    }

    // Cheaper than reading the value.
    bool is_null(int column) {
        return values_ || positions_[column] >= stored_count() ? (*this)[column].isnull
                                                               : lacks(positions_[column]);
    }

    // Null unless the row comes from a heap page.
    HeapTupleHeader tuple() const { return tuple_; }

    // The stored bytes of the first `count` columns, which together with the tuple's null bitmap fix their
    // values. Empty unless those are the tuple's first attributes and it holds all its values itself.
    std::string_view leading_bytes(int count) {
        if (leading_count_ < count || stored_count() < count || (tuple_->t_infomask & HEAP_HASEXTERNAL))
            return {};
        if (stored_count() == count)
            return {data(), length_ - tuple_->t_hoff};
        walked_ = 0;
        offset_ = 0;
        walk(count);
        return {data(), offset_};
    }

    // A tuple of `type` that holds all its values itself. The row must have the type's columns.
    HeapTupleData as_tuple_of(TupleDesc type);

private:
    struct Attribute {
        int16 length;
        uint8 alignment_mask;
        bool by_value;
    };

    int stored_count() const { return HeapTupleHeaderGetNatts(tuple_); }
    const char *data() const { return reinterpret_cast<const char *>(tuple_) + tuple_->t_hoff; }
    bool lacks(int position) const {
        return (tuple_->t_infomask & HEAP_HASNULL) && att_isnull(position, tuple_->t_bits);
    }
    NullableDatum missing(int position) const;
    void walk(int count);

    const Datum *values_ = nullptr;
    const bool *nulls_ = nullptr;

    HeapTupleHeader tuple_ = nullptr;
    uint32 length_ = 0;
    int walked_ = 0;    // attributes whose offsets are known
    uint32 offset_ = 0; // of the byte after them
    uint32 *offsets_ = nullptr;

    const int *positions_ = nullptr;
    int leading_count_ = 0;       // columns that are the table's first attributes, in order
    int first_trailing_word_ = 0; // this attribute and all after it are like a bigint
    const Attribute *attributes_ = nullptr;
    TupleDesc descriptor_ = nullptr;
};

} // namespace scd2::exec
