// How the source is distributed, and its rows as SQL that workers can evaluate.
#pragma once

#include "citus/origin.h"
#include "snapshot/plan.h"

namespace scd2::citus {

using namespace snapshot;

// The source as a subquery named s, with its columns in their stored types.
class ShardSource {
public:
    explicit ShardSource(const Plan &plan);

    // Whether workers would compute from its rows exactly what the coordinator would.
    bool is_portable() const;
    // Whether the column that the table is distributed on is one that the source is distributed on.
    bool is_aligned() const;
    // Whether an index shows that no key has two rows.
    bool has_unique_key() const;

    const char *from_sql() const;
    // Every output, in the order of the source's query.
    const pg::Columns &outputs() const { return outputs_; }
    const char *output_sql(const Selected &output) const;
    // On the table's scale. Without the output, a NULL of that type.
    const char *time_sql(const std::optional<Selected> &output) const;

private:
    const Plan &plan_;
    pg::Columns outputs_;
    pg::Vec<Origin> origins_;
};

// SQL for a time of any kind on the table's scale. `what` names it in errors.
const char *on_scale_sql(const table::History &history, const char *time, Oid type, const char *what);

} // namespace scd2::citus
