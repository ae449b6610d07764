#include "snapshot/find/workers_plan.h"

extern "C" {
#include "storage/lmgr.h"
}

namespace scd2::snapshot {
namespace {

constexpr std::array outputs{&Source::updated_at, &Source::first_valid_from, &Source::deleted_when};

void put_column(exec::Parcel &task, const pg::Column &column) {
    task.put(column);
    task.put_text(column.name);
}

pg::Column take_column(exec::ParcelReader &task) {
    pg::Column column = task.take<pg::Column>();
    column.name = task.take_text();
    return column;
}

} // namespace

bool workers_can_follow(const Plan &plan) {
    return plan.history().adopted && plan.target.pending_renames.empty() &&
           plan.key().plain_columns().size() == plan.key().size();
}

void put_plan(exec::Parcel &task, const Plan &plan) {
    task.put(plan.history().relid);
    task.put(plan.columns.size());
    for (const pg::Column &column : plan.columns)
        put_column(task, column);
    for (auto member : outputs) {
        const std::optional<Selected> &output = plan.source.*member;
        task.put(output ? output->position : -1);
        if (output)
            put_column(task, plan.column_of(*output));
    }
}

Plan take_plan(exec::ParcelReader &task) {
    Plan plan{};
    const Oid relid = task.take<Oid>();
    LockRelationOid(relid, AccessShareLock);
    plan.target.history = table::History::describe(relid);
    for (int count = task.take<int>(); count > 0; count--)
        plan.columns.push(take_column(task));
    plan.target.key = table::Key::of(plan.history().layout, plan.columns);
    for (auto member : outputs)
        if (const int position = task.take<int>(); position >= 0)
            plan.source.*member = Selected{position, take_column(task)};
    return plan;
}

} // namespace scd2::snapshot
