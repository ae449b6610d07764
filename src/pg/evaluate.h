// Evaluating expressions and comparing values without a query.
#pragma once

#include "pg/columns.h"

extern "C" {
#include "utils/typcache.h"
}

namespace scd2::pg {

// An expression, compiled, whose Vars are columns of a slot. Results are allocated in the current context.
class Evaluator {
public:
    Evaluator() = default;
    explicit Evaluator(Expr *expression);

    NullableDatum operator()(TupleTableSlot *row) const {
        NullableDatum result;
        context_->ecxt_scantuple = row;
        result.value = ExecEvalExpr(state_, context_, &result.isnull);
        return result;
    }

private:
    ExprState *state_ = nullptr;
    ExprContext *context_ = nullptr;
};

// CAST(expression AS type), which must exist.
Expr *cast(Expr *expression, Oid type, int32 typmod = -1);

// The same by the types' output and input functions, which passes over the casts that users define.
Expr *cast_through_text(Expr *expression, Oid type);

// Casts lone values from one type to another. An enum goes by its label.
class Cast {
public:
    Cast() = default;
    Cast(const Column &from, Oid type, int32 typmod = -1);

    Datum operator()(Datum value) const {
        set(input_, 0, present(value));
        return evaluator_(input_).value;
    }

private:
    TupleTableSlot *input_ = nullptr;
    Evaluator evaluator_;
};

// IS NOT DISTINCT FROM by the type's default equality, or by bytes for a type that has none.
class Equality {
public:
    explicit Equality(const Column &column);
    bool operator()(NullableDatum a, NullableDatum b) const;

private:
    TypeCacheEntry *type_;
    Oid collation_;
};

// Whether values that are equal always have the same bytes, once they are decompressed.
bool equal_means_identical(const Column &column);

} // namespace scd2::pg
