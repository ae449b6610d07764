#include "snapshot/decide/comparer.h"

extern "C" {
#include "nodes/nodeFuncs.h"
}

namespace scd2::snapshot {

Comparer::Comparer(const Plan &plan)
    : plan_(plan),
      equalities_(plan.columns.map([](const pg::Column &column) { return pg::Equality(column); })) {
    for (const pg::Expression &entry : plan.tracked)
        if (entry.column() < 0) {
            Oid collation = exprCollation(reinterpret_cast<Node *>(entry.tree));
            tracked_expressions_.push(
                {pg::Evaluator(entry.tree), pg::Equality({"", entry.type(), -1, collation})});
        } else if (!plan.filled.contains(entry.column()))
            tracked_columns_.push(entry.column());
    for (int column = 0; column < plan.columns.size(); column++) {
        all.push(column);
        if (plan.rules.strategy == Strategy::timestamp || tracked_columns_.contains(column))
            watched.push(column);
    }
    TupleDesc columns = pg::descriptor_of(plan.columns);
    inputs_ = {pg::make_virtual_slot(columns), pg::make_virtual_slot(columns)};
}

bool Comparer::makes_version(pg::Values row, pg::Values version) const {
    if (differ_in(tracked_columns_, row, version))
        return true;
    if (tracked_expressions_.empty())
        return false;
    pg::Values(inputs_[0]).assign(row, all.size());
    pg::Values(inputs_[1]).assign(version, all.size());
    for (int column : plan_.filled)
        pg::set(inputs_[1], column, row[column]);
    return std::ranges::any_of(tracked_expressions_, [&](const TrackedExpression &expression) {
        return !expression.equal(expression.evaluate(inputs_[0]), expression.evaluate(inputs_[1]));
    });
}

} // namespace scd2::snapshot
