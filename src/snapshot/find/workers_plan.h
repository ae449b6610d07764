// What a parallel worker needs of the plan in order to read source rows and open versions.
#pragma once

#include "exec/parcel.h"
#include "snapshot/plan.h"

namespace scd2::snapshot {

// Whether a worker would find the table as the plan has it, and need evaluate nothing for the key.
bool workers_can_follow(const Plan &plan);

void put_plan(exec::Parcel &task, const Plan &plan);
// It has the table, the key, the columns, and the source's times and deletion mark.
Plan take_plan(exec::ParcelReader &task);

} // namespace scd2::snapshot
