#include "pg/transaction.h"

#include "pg/text.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

namespace scd2::pg {

namespace {

HeapTuple class_row_seen_by(Oid relid, Snapshot snapshot) {
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
    Relation catalog = table_open(RelationRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, ClassOidIndexId, true, snapshot, 1, &key);
    HeapTuple seen = heap_copytuple(systable_getnext(scan));
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return seen;
}

Oid file_in(HeapTuple class_row) {
    return reinterpret_cast<Form_pg_class>(GETSTRUCT(class_row))->relfilenode;
}

} // namespace

void lock_name(const char *name) {
    // SQL's advisory locks are of kinds 1 and 2.
    constexpr uint16 kind = 0x5cd2;
    uint64 hash = hash_bytes_extended(reinterpret_cast<const unsigned char *>(name), strlen(name), 0);
    LOCKTAG tag;
    SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, hash >> 32, static_cast<uint32>(hash), kind);
    LockAcquire(&tag, ExclusiveLock, false, false);
    // The previous holder may have changed the catalogs.
    AcceptInvalidationMessages();
}

void with_new_snapshot(Callback<void()> body) {
    CommandCounterIncrement();
    PushCopiedSnapshot(GetTransactionSnapshot());
    UpdateActiveSnapshotCommandId();
    body();
    PopActiveSnapshot();
}

void check_snapshot_covers(Oid relid) {
    if (!IsolationUsesXactSnapshot())
        return;
    HeapTuple current = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
    if (!current)
        elog(ERROR, "cache lookup failed for relation %u", relid);

    HeapTuple seen = class_row_seen_by(relid, GetTransactionSnapshot());
    bool covered = seen && ItemPointerEquals(&seen->t_self, &current->t_self);
    ReleaseSysCache(current);

    if (!covered)
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
            errmsg("%s was created, truncated or altered after this transaction began", relation_sql(relid)),
            errhint("Retry the transaction."));
}

bool is_rewritten_since(Oid relid, Snapshot snapshot) {
    HeapTuple current = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
    if (!current)
        return false;
    const TransactionId writer = HeapTupleHeaderGetXmin(current->t_data);
    const Oid file = file_in(current);
    ReleaseSysCache(current);
    if (TransactionIdPrecedes(writer, snapshot->xmin))
        return false;
    HeapTuple seen = class_row_seen_by(relid, snapshot);
    return seen && file_in(seen) != file;
}

TransactionId in_subtransaction(Callback<void()> body) {
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(context);
    volatile TransactionId id = InvalidTransactionId;
    PG_TRY();
    {
        id = GetCurrentTransactionId();
        body();
        ReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        ErrorData *error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
        MemoryContextSwitchTo(context);
        CurrentResourceOwner = owner;
        ReThrowError(error);
    }
    PG_END_TRY();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    return id;
}

} // namespace scd2::pg
