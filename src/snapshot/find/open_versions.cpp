#include "snapshot/find/open_versions.h"

#include "store/budget.h"

namespace scd2::snapshot {
namespace {

exec::Rows read(const Plan &plan, const Queries &queries, const store::Reader &reader) {
    exec::HeapScan *heap = queries.open ? nullptr : reader.heap(evolved_table_sql(plan));
    if (!heap)
        return {queries.open ? *queries.open : pg::Select(open_versions_sql(plan)), store::list_kilobytes()};
    for (const table::OpenIndex &index : plan.target.open_indexes)
        heap->narrow_to(index.table, index.index);
    return exec::Rows(heap);
}

} // namespace

OpenVersions::OpenVersions(const Plan &plan, const Queries &queries)
    : reader(plan.history(), plan.key(), plan.columns), rows(read(plan, queries, reader)),
      scope_field_(plan.delete_scope_sql ? reader.names().size() + 2 : -1) {}

} // namespace scd2::snapshot
