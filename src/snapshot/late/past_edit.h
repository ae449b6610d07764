// What a splice and a backfill share: putting source rows into one key's past.
#pragma once

#include "snapshot/decide/comparer.h"
#include "snapshot/find/candidates.h"
#include "store/timeline.h"

namespace scd2::snapshot {

// A row is a staged one. It lives in the current memory context, and needs the rows for as long.
class PastEdit {
public:
    PastEdit(const Plan &plan, const SourceFields &fields, std::span<store::Version> stored,
             store::Edits &edits);

    // The version or deletion that the row stands for starts then.
    void put_row(pg::Values row, Time start, Time updated_at);
    // `values` may be any row of the key with the plan's columns.
    void put_deletion(pg::Values key, pg::Values values, Time time);
    // What is stored for that time starts anew then, unless it does already.
    void repeat_state(pg::Values key, pg::Values values, Time time, std::optional<Time> updated_at);
    void settle(const store::Timeline::Same &same, bool later_wins);

    // Here a first version that was backdated starts when it was first seen, and settle() backdates again.
    store::Timeline timeline;

private:
    pg::Values widened(pg::Values values) const;

    const Plan &plan_;
    const SourceFields &fields_;
    const store::Shape &shape_;
    std::optional<Time> backdated_to_;
    pg::Vec<std::pair<Time, pg::Values>> rows_;
};

} // namespace scd2::snapshot
