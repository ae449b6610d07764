// Comparing a source row's values with a version's. Both have the plan's columns.
#pragma once

#include "snapshot/plan.h"

namespace scd2::snapshot {

class Comparer {
public:
    explicit Comparer(const Plan &plan);

    bool differ_in(int column, pg::Values a, pg::Values b) const {
        return !equalities_[column](a[column], b[column]);
    }
    bool differ_in(const pg::Vec<int> &columns, pg::Values a, pg::Values b) const {
        return std::ranges::any_of(columns, [&](int column) { return differ_in(column, a, b); });
    }
    // In a tracked column or expression.
    bool makes_version(pg::Values row, pg::Values version) const;

    pg::Vec<int> all;
    pg::Vec<int> watched; // the columns that can cause a version

private:
    struct TrackedExpression {
        pg::Evaluator evaluate;
        pg::Equality equal;
    };

    const Plan &plan_;
    pg::Vec<pg::Equality> equalities_;
    pg::Vec<int> tracked_columns_;
    pg::Vec<TrackedExpression> tracked_expressions_;
    std::array<TupleTableSlot *, 2> inputs_;
};

} // namespace scd2::snapshot
