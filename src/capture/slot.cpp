#include "capture/slot.h"

#include "pg/compat.h"
#include "pg/spi.h"
#include "pg/transaction.h"

extern "C" {
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/hashfn.h"
}

namespace scd2::capture {
namespace {

// The server refuses a slot that is in use, so scd2's own sessions take turns. It keeps a slot acquired
// through an error that a subtransaction catches.
void taking_turns(const char *slot, pg::Callback<void()> body) {
    pg::lock_name(slot);
    PG_TRY();
    { body(); }
    PG_FINALLY();
    {
        if (MyReplicationSlot)
            ReplicationSlotRelease();
    }
    PG_END_TRY();
    pg::unlock_name(slot);
}

bool exists(const char *slot) {
    return max_replication_slots > 0 && SearchNamedReplicationSlot(slot, true);
}

void drop_if_there(const char *slot) {
    if (exists(slot))
        ReplicationSlotDrop(slot, true);
}

struct Doomed {
    NameData slot;
    SubTransactionId since; // invalid once that is rolled back
};

List *doomed = NIL; // in the transaction's memory

void at_transaction_event(XactEvent event, void *) {
    const List *slots = std::exchange(doomed, NIL);
    ListCell *cell;
    foreach (cell, slots)
        if (const auto *each = static_cast<Doomed *>(lfirst(cell));
            (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) && each->since)
            drop_slot(NameStr(each->slot));
}

void at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId, void *) {
    ListCell *cell;
    foreach (cell, doomed)
        // A later subtransaction lies within this one.
        if (auto *each = static_cast<Doomed *>(lfirst(cell));
            event == SUBXACT_EVENT_ABORT_SUB && each->since >= id)
            each->since = InvalidSubTransactionId;
}

} // namespace

const char *slot_of(const char *job) {
    const uint64 hash = hash_bytes_extended(reinterpret_cast<const unsigned char *>(job), strlen(job), 0);
    return psprintf("scd2_%u_%u_%llx", MyDatabaseId, GetUserId(), static_cast<unsigned long long>(hash));
}

std::optional<SlotState> state_of(const char *slot) {
    if (max_replication_slots == 0)
        return std::nullopt;
    ReplicationSlotPersistentData data{};
    LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
    if (ReplicationSlot *found = SearchNamedReplicationSlot(slot, false)) {
        SpinLockAcquire(&found->mutex);
        data = found->data;
        SpinLockRelease(&found->mutex);
    }
    LWLockRelease(ReplicationSlotControlLock);
    // A slot that was copied from another server can be ahead of this one's log.
    if (data.database != MyDatabaseId || !pg::same(NameStr(data.plugin), "pgoutput") ||
        pg::is_invalidated(data) || data.confirmed_flush == InvalidXLogRecPtr ||
        data.confirmed_flush > GetXLogInsertRecPtr())
        return std::nullopt;
    return SlotState{data.restart_lsn, data.confirmed_flush};
}

void ensure_slot(const char *slot) {
    if (state_of(slot) || TransactionIdIsValid(GetTopTransactionIdIfAny()))
        return;
    taking_turns(slot, [&] {
        if (state_of(slot))
            return;
        drop_if_there(slot);
        pg::run("SELECT pg_catalog.pg_create_logical_replication_slot($1::pg_catalog.name, 'pgoutput')",
                {slot});
    });
}

void drop_slot(const char *slot) {
    taking_turns(slot, [&] { drop_if_there(slot); });
}

void drop_slot_at_commit(const char *slot) {
    static bool registered = false;
    if (!exists(slot))
        return;
    if (!std::exchange(registered, true)) {
        RegisterXactCallback(at_transaction_event, nullptr);
        RegisterSubXactCallback(at_subtransaction_event, nullptr);
    }
    MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
    auto *entry = pg::make<Doomed>();
    namestrcpy(&entry->slot, slot);
    entry->since = GetCurrentSubTransactionId();
    doomed = lappend(doomed, entry);
    MemoryContextSwitchTo(outer);
}

void with_slot(const char *slot, pg::Callback<void()> body) {
    taking_turns(slot, [&] {
        pg::acquire_slot(slot);
        body();
    });
}

XLogRecPtr flush_log() {
    XLogRecPtr end = GetXLogInsertRecPtr();
    // The next record would start after a page's header, which is not written yet.
    if (XLogSegmentOffset(end, wal_segment_size) == SizeOfXLogLongPHD)
        end -= SizeOfXLogLongPHD;
    else if (end % XLOG_BLCKSZ == SizeOfXLogShortPHD)
        end -= SizeOfXLogShortPHD;
    XLogFlush(end);
    return end;
}

} // namespace scd2::capture
