// Puts one key at a time before the rules, and turns their actions into changes and counts.
#pragma once

#include "snapshot/changes.h"

namespace scd2::snapshot {

class Judge {
public:
    Judge(const Definition &definition, Candidates &candidates, Changes &changes);

    // For each key: begin(), then apply() for each source row or else apply_absence(), then end().
    // The rows are staged ones. `open` may be null.
    void begin(TupleTableSlot *open, const Past &past);
    void apply(TupleTableSlot *row);
    void apply_absence();
    void end() { finish_version(std::nullopt); }

    // Whether a row given to apply() is still needed.
    bool holds(const TupleTableSlot *row) const {
        return values_.row == row || values_.overwritten_by == row;
    }
    // Whether two staged source rows say the same.
    bool are_alike(const TupleTableSlot *a, const TupleTableSlot *b) const;

    table::Counts counts;
    int64 future_rows = 0;
    const char *first_future_key = nullptr;
    int64 fallen_rows = 0;    // changes whose updated_at fell
    int64 *updates_by_column; // for each watched column, the updated keys in which it differs

private:
    struct TrackedExpression {
        pg::Evaluator evaluate;
        pg::Equality equal;
    };

    Difference difference(TupleTableSlot *row);
    bool differ(const pg::Vec<int> &columns, const TupleTableSlot *row, const TupleTableSlot *other,
                int other_first_column) const;
    bool expressions_differ(const TupleTableSlot *row);
    void count_update(const TupleTableSlot *row);
    void perform(const Action &action, TupleTableSlot *row);
    void check_can_start(const Action &action, const TupleTableSlot *key) const;
    void finish_version(std::optional<Time> valid_to);

    const Definition &definition_;
    Candidates &candidates_;
    Changes &changes_;
    MemoryContext context_ = CurrentMemoryContext;
    pg::Vec<pg::Equality> equalities_; // for each column
    pg::Vec<int> tracked_columns_;
    pg::Vec<int> watched_columns_; // those that can cause a version
    pg::Vec<TrackedExpression> tracked_expressions_;
    std::array<TupleTableSlot *, 2> expression_inputs_;

    // The key in hand, and its current version: the stored one, or one that is yet to be written.
    KeyHistory history_;
    Values values_;
    std::optional<OpenVersion> unwritten_;
    bool in_scope_ = false;
    bool awaits_update_ = false; // the key was live, and the guard has not counted it yet
};

} // namespace scd2::snapshot
