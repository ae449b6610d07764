// How an event is remembered: by a hash of its key, its time, and its order_by values as text. An
// erasure may have taken those, and the event then stands for every one of its key at its time.
#pragma once

#include "snapshot/plan.h"

namespace scd2::snapshot {

class EventNames {
public:
    explicit EventNames(const Plan &plan);

    // Events that were remembered under another kind of name cannot be recognized.
    int64 kind() const;
    // Valid until the next call.
    runlog::Entry operator()(pg::Values key, Time time, pg::Values order_by);
    uint64 hash(pg::Values key) const { return hash_(key); }
    // The reverse, for an entry's body.
    void read_order(std::string_view body, pg::Values order_by);

private:
    const Plan &plan_;
    runlog::EventKeyHash hash_;
    pg::Columns order_by_;
    pg::Vec<FmgrInfo> outputs_;
    table::FixedText fixed_text_;
    StringInfo body_ = makeStringInfo();
};

// Those that order_by uses.
pg::Columns columns_in_event_names(const Plan &plan);

// Settles whether the run has events to go by, and whether it remembers its own. It may read the table.
void plan_events(Plan &plan, const Options &options);

} // namespace scd2::snapshot
