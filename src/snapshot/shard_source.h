// On Citus: how the source is distributed, and its rows as SQL that workers can evaluate.
#pragma once

#include "citus/origin.h"
#include "snapshot/sides.h"

namespace scd2::snapshot {

// Puts a new, empty table's shards beside the source's, if the source is distributed on a part of the key.
void distribute_like_source(const Target &target, const Source &source);

// Runs all of a run's reading and writing so that workers, if it has any, compute what this session would.
void across_nodes(const Definition &definition, const Queries &queries, pg::Callback<void()> body);

// The source as a subquery named s, with its columns in their stored types.
class ShardSource {
public:
    explicit ShardSource(const Definition &definition);

    // Whether workers would compute from its rows exactly what the coordinator would.
    bool is_portable() const;
    // Whether the column that the table is distributed on is one that the source is distributed on.
    bool is_aligned() const;
    // Whether an index shows that no key has two rows.
    bool has_unique_key() const;

    const char *from_sql() const;
    // Every output, in the order of the source's query.
    const pg::Columns &outputs() const { return outputs_; }
    const char *output_sql(const Output &output) const;
    // On the table's scale. Without the output, a NULL of that type.
    const char *time_sql(const std::optional<Output> &output) const;

private:
    const Definition &definition_;
    pg::Columns outputs_;
    pg::Vec<citus::Origin> origins_;
};

// SQL for a time of any kind on the table's scale. `what` names it in errors.
const char *on_scale_sql(const table::History &history, const char *time, Oid type, const char *what);

} // namespace scd2::snapshot
