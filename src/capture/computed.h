// What the log does not carry, but follows from the rest of a row: generated columns, and deleted_when.
#pragma once

#include "snapshot/plan.h"

namespace scd2::capture {

// Null if all of it can be computed.
const char *why_not_computable(const snapshot::Plan &plan);

class Computed {
public:
    explicit Computed(const snapshot::Plan &plan);

    // These take the plan's columns, in their stored types.
    void generate(pg::Values row) const;
    bool is_deletion(pg::Values row) const;

private:
    struct Input {
        int column;
        int field; // of the formula's row
        std::optional<pg::Cast> to_source;
    };
    struct Formula {
        pg::Evaluator evaluator;
        TupleTableSlot *row;
        pg::Vec<Input> inputs;

        NullableDatum operator()(pg::Values stored) const;
    };
    struct Generated {
        int column;
        Formula formula;
        pg::Cast to_stored;
    };

    static Formula formula(const snapshot::Plan &plan, Expr *tree, TupleDesc fields);

    // Reading a generated column runs no code, so its functions must not get the rights of the job's role.
    Oid owner_;
    pg::Vec<Generated> generated_;
    std::optional<Formula> deleted_when_;
};

} // namespace scd2::capture
