// The table's open versions. Like a source row, each starts with the plan's columns.
#pragma once

#include "snapshot/queries.h"

namespace scd2::snapshot {

// dbt leaves times NULL where updated_at was. Such a version is older than any other.
inline OpenVersion for_rules(const store::Version &version) {
    return {version.period.start, version.updated_at.value_or(version.period.start), version.tombstone};
}

class OpenVersions {
public:
    OpenVersions(const Plan &plan, const Queries &queries)
        : reader(plan.history(), plan.key(), plan.columns), rows(queries.read_open(plan, reader)),
          in_scope(queries.in_scope), scope_field_(plan.delete_scope_sql ? reader.names().size() + 2 : -1) {}
    // For a parallel worker.
    OpenVersions(const Plan &plan, exec::HeapScan *heap)
        : reader(plan.history(), plan.key(), plan.columns), rows(heap) {}

    template <class Visit>
    void scan(Visit visit) {
        rows.scan([&](exec::Row &row) {
            // A heap delivers the closed versions too.
            if (reader.is_open(row))
                visit(row);
        });
    }

    bool in_delete_scope(exec::Row &row) const { return scope_field_ < 0 || pg::is_true(row[scope_field_]); }
    Time updated_at(exec::Row &row) const {
        std::optional<Time> stored = reader.updated_at(row);
        return stored ? *stored : reader.period(row).start;
    }

    store::Reader reader;
    exec::Rows rows;
    const std::optional<pg::Select> in_scope;

private:
    int scope_field_ = -1;
};

} // namespace scd2::snapshot
