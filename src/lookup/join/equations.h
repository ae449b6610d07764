// A join's condition, taken apart into equalities that can be hashed, filters on one side, and the rest.
#pragma once

#include "lookup/join/join.h"

namespace scd2::lookup {

enum Side { side_a, side_b };

// Its methods take deformed rows from read().
class Equations {
public:
    // Nothing if the server's plans may serve the condition better.
    static std::optional<Equations> of(const Join &join);

    int operand_count(Side side) const { return equations_.size() + list_length(rest_columns_[side]); }
    // A side's versions, each followed by its operands: one for each equality, and then the columns that the
    // rest of the condition uses. A version of a that fails a filter has NULLs, and one of b is left out.
    pg::Cursor read(const Table &target, Side side) const;
    // Nothing if an operand is NULL, which matches nothing.
    std::optional<uint32> hash(const TupleTableSlot *row, Side side) const;
    bool hold(const TupleTableSlot *a, pg::Values b_operands) const;

private:
    // One "left = right", which has an operand for each side.
    struct Equation {
        std::array<Node *, 2> operands; // each with its side as the first table
        std::array<FmgrInfo, 2> hashes;
        FmgrInfo equal;
        Oid collation;
        bool a_is_left;
    };

    static std::optional<Equation> as_equation(Node *clause);

    bool covers_key(const Table &table, Side side) const;
    void prepare_rest(List *clauses);

    pg::Vec<Equation> equations_;
    std::array<List *, 2> filters_{};      // each with its side as the first table
    std::array<List *, 2> rest_columns_{}; // likewise
    TupleTableSlot *rest_row_ = nullptr;   // those of a, and then those of b
    pg::Evaluator rest_;
};

} // namespace scd2::lookup
