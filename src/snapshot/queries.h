// A run's queries on its source and its table.
#pragma once

#include "exec/rows.h"
#include "snapshot/plan.h"
#include "store/reader.h"

namespace scd2::snapshot {

// The queries, planned, so that every relation they read is locked before the snapshot is taken.
struct Queries {
    pg::Select source;
    std::optional<pg::Select> open; // planned early only for shards, or if delete_scope may read other tables
    std::optional<pg::Select>
        in_scope;          // only the open versions in the delete scope, unless they are in shards
    pg::Vec<Oid> children; // of the relations, when they were planned

    static Queries of(const Plan &plan);
    // Raises 40001 if the transaction's snapshot is older than one of the relations, or if the active one
    // gives them other partitions than the plans do.
    void check_snapshot() const;
    exec::Rows read_open(const Plan &plan, const store::Reader &reader) const;

private:
    List *relations() const;
};

// The table in a FROM clause, with the columns that it will have. In a dry run it does not have them yet.
const char *evolved_table_sql(const Plan &plan);
// Rows for a store::Reader of the plan's columns, with an address and then whether they are in the delete
// scope.
const char *open_versions_sql(const Plan &plan, const char *table = nullptr);

// If the transaction may have a remote snapshot already, a time that is no later than it. Ask once the run
// has its turn, and before it touches the source. Nothing for a dry run, which takes no turn.
std::optional<TimestampTz> earliest_remote_snapshot(const Options &options);

// Raises 40001 if the queries may read a foreign table, and another transaction has run since `earliest`.
void check_remote_snapshot(std::optional<TimestampTz> earliest, const Plan &plan, const Queries &queries);

} // namespace scd2::snapshot
