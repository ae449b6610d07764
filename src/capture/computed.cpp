#include "capture/computed.h"

extern "C" {
#include "access/relation.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
}

namespace scd2::capture {
namespace {

using snapshot::Plan;

struct Generation {
    int column;
    Expr *tree;
};

struct SourceTable {
    Oid owner;
    TupleDesc fields;
    pg::Vec<Generation> generations; // of the plan's columns
};

SourceTable describe(const Plan &plan) {
    Relation table = relation_open(plan.source.relid, NoLock);
    SourceTable found{table->rd_rel->relowner, CreateTupleDescCopy(RelationGetDescr(table))};
    for (int i = 0; i < found.fields->natts; i++)
        if (const auto *field = TupleDescAttr(RelationGetDescr(table), i); field->attgenerated && !field->attisdropped)
            if (int column = pg::find_column(plan.columns, NameStr(field->attname)); column >= 0)
                found.generations.push({column, reinterpret_cast<Expr *>(build_column_default(table, i + 1))});
    relation_close(table, NoLock);
    return found;
}

// Over the source's columns.
Expr *deleted_when_of(const Plan &plan) {
    const snapshot::Source &source = plan.source;
    if (!source.deleted_when)
        return nullptr;
    return pg::parse_sql(source.outputs[source.deleted_when->position], source.columns, source.alias,
                         "deleted_when", pg::Subqueries::allowed)
        .tree;
}

// The plan's column for one of the fields, or -1.
int column_of(const Plan &plan, TupleDesc fields, int field) {
    return field < 0 ? -1 : pg::find_column(plan.columns, NameStr(TupleDescAttr(fields, field)->attname));
}

pg::Vec<int> fields_used(Expr *tree) {
    return pg::Expression{nullptr, tree}.columns_used();
}

} // namespace

const char *why_not_computable(const Plan &plan) {
    const SourceTable table = describe(plan);
    for (const auto &[column, tree] : table.generations)
        for (int field : fields_used(tree))
            if (column_of(plan, table.fields, field) < 0)
                return psprintf("column \"%s\" is generated from one that is not stored", plan.columns[column].name);
    if (auto *tree = reinterpret_cast<Node *>(deleted_when_of(plan));
        tree && (checkExprHasSubLink(tree) || contain_mutable_functions(tree)))
        return "deleted_when can change while the row does not";
    return nullptr;
}

Computed::Computed(const Plan &plan) {
    const SourceTable table = describe(plan);
    owner_ = table.owner;
    for (const Generation &generation : table.generations)
        pg::as_role(owner_, [&] {
            const pg::Column &stored = plan.columns[generation.column];
            generated_.push({generation.column,
                             formula(plan, generation.tree, table.fields),
                             {plan.source.columns[generation.column], stored.type, stored.typmod}});
        });
    if (Expr *tree = deleted_when_of(plan))
        deleted_when_ = formula(plan, tree, pg::descriptor_of(plan.source.columns));
}

Computed::Formula Computed::formula(const Plan &plan, Expr *tree, TupleDesc fields) {
    Formula result{pg::Evaluator(tree), pg::make_virtual_slot(fields)};
    for (int field : fields_used(tree)) {
        Input &input = result.inputs.push({column_of(plan, fields, field), field});
        const pg::Column &stored = plan.columns[input.column];
        if (const Oid type = getBaseType(TupleDescAttr(fields, field)->atttypid); type != stored.type)
            input.to_source = pg::Cast(stored, type);
    }
    return result;
}

NullableDatum Computed::Formula::operator()(pg::Values stored) const {
    for (const Input &input : inputs) {
        const NullableDatum value = stored[input.column];
        pg::set(row, input.field,
                input.to_source && !value.isnull ? pg::present((*input.to_source)(value.value)) : value);
    }
    return evaluator(row);
}

void Computed::generate(pg::Values row) const {
    if (!generated_.empty())
        pg::as_role(owner_, [&] {
            for (const Generated &each : generated_) {
                const NullableDatum value = each.formula(row);
                row.set(each.column, value.isnull ? value : pg::present(each.to_stored(value.value)));
            }
        });
}

bool Computed::is_deletion(pg::Values row) const {
    return deleted_when_ && pg::is_true((*deleted_when_)(row));
}

} // namespace scd2::capture
