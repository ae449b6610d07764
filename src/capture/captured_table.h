// One table's part in a run that captures: apply its backlog, and compare if the log cannot show everything.
#pragma once

#include "capture/backlog.h"
#include "snapshot/run.h"

namespace scd2::capture {

struct CapturedTable {
    // These are settled before the run's snapshot is taken.
    Oid source;
    Oid history;                    // invalid if it is yet to be made
    const Publication *publication; // null if it has been dropped
    bool is_published;
    const Position *previous = nullptr; // unless the slot cannot deliver all that has happened since
    bool lost_position = false;
    bool written_here = false; // by this transaction, before the run
    Fabric fabric;
    TransactionId doubts_until = InvalidTransactionId;
    Backlog *backlog = nullptr;

    // Does what Run::finish() does. Without `has_slot`, the table gets no position.
    std::optional<int64> finish(snapshot::Run &run, TimestampTz clock, bool has_slot);

    std::optional<Position::Fixed> next; // the parts that only the table's own run knows
    bool comparison_wrote = false;
};

} // namespace scd2::capture
