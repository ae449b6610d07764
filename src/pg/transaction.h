// Snapshots, locks and subtransactions.
#pragma once

#include "pg/memory.h"

extern "C" {
#include "catalog/objectaddress.h"
}

namespace scd2::pg {

// Waits for an exclusive lock on a name, held until the transaction ends. It blocks no access to any
// relation, and cannot collide with the advisory locks that users take.
void lock_name(const char *name);
// The same, unless it would have to wait.
bool try_lock_name(const char *name);
// Takes back one of those calls.
void unlock_name(const char *name);

// Runs `body` with an active snapshot that, under READ COMMITTED, is taken now.
void with_new_snapshot(Callback<void()> body);

// Runs `body` with a copy of the active snapshot that also sees what the transaction has written since.
void seeing_own_writes(Callback<void()> body);

// Raises 40001 if the transaction's snapshot predates the relation as it is now: after a TRUNCATE or a
// rewrite it would look empty.
void check_snapshot_covers(Oid relid);

// Whether the relation has got a new file since the snapshot was taken. After a TRUNCATE, or an ALTER TABLE
// that rewrites it, the snapshot would find it empty.
bool is_rewritten_since(Oid relid, Snapshot snapshot);

// Whether the snapshot sees the table, but not yet this constraint or index of it.
bool is_added_since(Oid relid, ObjectAddress object, Snapshot snapshot);

// A table's partitions or children in order of id, as the planner would find them now.
Vec<Oid> children_of(Oid relid);
// The same as the snapshot sees them.
Vec<Oid> children_seen_by(Oid relid, Snapshot snapshot);

// Runs `body` in a subtransaction, which is rolled back unless it returns true. Returns its error, if any.
ErrorData *try_subtransaction(Callback<bool()> body);
// Runs `body` in a subtransaction, and returns its error if `is_expected` takes it.
ErrorData *catching(Callback<void()> body, Callback<bool(const ErrorData &)> is_expected);
// The same for any error but a cancellation.
ErrorData *attempt(Callback<void()> body);

// Runs `body` in a subtransaction and returns its id, which no other write of the transaction carries.
TransactionId in_subtransaction(Callback<void()> body);

} // namespace scd2::pg
