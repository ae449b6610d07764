// A join's condition, where it consists of equalities that can be hashed, and of filters on one side.
#pragma once

#include "lookup/join/join.h"

namespace scd2::lookup {

enum Side { side_a, side_b };

// Its methods take deformed rows from read().
class Equations {
public:
    // Nothing for any other condition.
    static std::optional<Equations> of(Expr *condition);

    int size() const { return equations_.size(); }
    // A side's versions, each followed by its operands. Those are NULL if it fails a filter.
    pg::Cursor read(const Table &target, Side side) const;
    // Nothing if an operand is NULL, which matches nothing.
    std::optional<uint32> hash(const TupleTableSlot *row, Side side) const;
    bool hold(const TupleTableSlot *a, const Datum *b_operands) const;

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

    pg::Vec<Equation> equations_;
    std::array<List *, 2> filters_{}; // each with its side as the first table
};

} // namespace scd2::lookup
