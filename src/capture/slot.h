// A job's replication slot. Nothing that is done to a slot is undone by a rollback.
#pragma once

#include "pg/text.h"

extern "C" {
#include "access/xlogdefs.h"
}

namespace scd2::capture {

// Of the current role's job. No two databases or roles share one. scd2_status makes the same name.
const char *slot_of(const char *job);

struct SlotState {
    XLogRecPtr restart;   // decoding reads the log from here
    XLogRecPtr confirmed; // and cannot deliver a transaction that committed before this
};

// Nothing if there is no such slot, or if the server has removed log that it needs.
std::optional<SlotState> state_of(const char *slot);

// Makes the slot unless there is a usable one, or the transaction has written. That waits for the
// transactions that are writing now.
void ensure_slot(const char *slot);
void drop_slot(const char *slot);
// Does so unless the current subtransaction, or one around it, is rolled back.
void drop_slot_at_commit(const char *slot);

// Runs `body` with the slot acquired.
void with_slot(const char *slot, pg::Callback<void()> body);

// Flushes the log, and returns its end: every commit so far lies before that.
XLogRecPtr flush_log();

} // namespace scd2::capture
