// The values of a row's key.
#pragma once

#include "exec/row.h"
#include "table/key.h"

namespace scd2::table {

class KeyReader {
public:
    // For rows that start with the key's `columns`.
    explicit KeyReader(const Key &key) : KeyReader(key, key.columns) {}
    KeyReader(const Key &key, const pg::Columns &row_columns);

    // Valid until the next call, in the current memory context.
    pg_attribute_always_inline pg::Values operator()(exec::Row &row) {
        if (!computed_.empty())
            compute(row);
        for (int i = size_ - 1; i >= 0; i--)
            if (columns_[i] >= 0)
                parts_.set(i, row[columns_[i]]);
        return parts_;
    }

private:
    struct Computed {
        int part;
        pg::Evaluator evaluate;
    };

    void compute(exec::Row &row);

    int size_;
    std::array<int, max_key_parts> columns_{}; // -1 for an expression
    pg::Values parts_ = pg::Values::allocate(size_);
    pg::Vec<Computed> computed_;
    pg::Vec<std::pair<int, int>> inputs_; // positions among the key's columns and in the row
    TupleTableSlot *input_row_;
    FixedText fixed_text_;
};

} // namespace scd2::table
