// Stage 8: telling the caller, the run log and the next run what happened.
#pragma once

#include "snapshot/definition.h"

namespace scd2::snapshot {

struct Outcome {
    table::Counts counts;
    table::UndoRecord *undo = nullptr;
    Impact impact;
    const char *finder = nullptr; // none for a new table
    int64 future_rows = 0;
    const char *first_future_key = nullptr;
    int64 fallen_rows = 0;
    const int64 *updates_by_column = nullptr;
    bytea *bookmark = nullptr;
};

// Raises the run's warnings and notices, and completes its row for the log.
void report(const Definition &definition, const Outcome &outcome, const Guards &guards, table::Run &run);

table::Memory memory_after(const Definition &definition, const Outcome &outcome, const table::Run &run);

} // namespace scd2::snapshot
