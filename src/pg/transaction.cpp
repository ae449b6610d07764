#include "pg/transaction.h"

#include "pg/text.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "partitioning/partdesc.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

namespace scd2::pg {

namespace {

// The rows of a catalog that have `id` in the one column of an index.
Vec<HeapTuple> rows_seen_by(Snapshot snapshot, Oid catalog_id, Oid index, AttrNumber column, Oid id) {
    ScanKeyData key;
    ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(id));
    Relation catalog = table_open(catalog_id, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, index, true, snapshot, 1, &key);
    Vec<HeapTuple> seen;
    while (HeapTuple row = systable_getnext(scan))
        seen.push(heap_copytuple(row));
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return seen;
}

HeapTuple class_row_seen_by(Oid relid, Snapshot snapshot) {
    Vec<HeapTuple> seen =
        rows_seen_by(snapshot, RelationRelationId, ClassOidIndexId, Anum_pg_class_oid, relid);
    return seen.empty() ? nullptr : seen[0];
}

Oid file_in(HeapTuple class_row) {
    return reinterpret_cast<Form_pg_class>(GETSTRUCT(class_row))->relfilenode;
}

LOCKTAG tag_of(const char *name) {
    // SQL's advisory locks are of kinds 1 and 2.
    constexpr uint16 kind = 0x5cd2;
    uint64 hash = hash_bytes_extended(reinterpret_cast<const unsigned char *>(name), strlen(name), 0);
    LOCKTAG tag;
    SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, hash >> 32, static_cast<uint32>(hash), kind);
    return tag;
}

bool acquire(const char *name, bool waits) {
    const LOCKTAG tag = tag_of(name);
    if (LockAcquire(&tag, ExclusiveLock, false, !waits) == LOCKACQUIRE_NOT_AVAIL)
        return false;
    // The previous holder may have changed the catalogs.
    AcceptInvalidationMessages();
    return true;
}

} // namespace

void lock_name(const char *name) {
    acquire(name, true);
}

bool try_lock_name(const char *name) {
    return acquire(name, false);
}

void unlock_name(const char *name) {
    const LOCKTAG tag = tag_of(name);
    LockRelease(&tag, ExclusiveLock, false);
}

void with_new_snapshot(Callback<void()> body) {
    CommandCounterIncrement();
    PushCopiedSnapshot(GetTransactionSnapshot());
    UpdateActiveSnapshotCommandId();
    body();
    PopActiveSnapshot();
}

void seeing_own_writes(Callback<void()> body) {
    CommandCounterIncrement();
    PushCopiedSnapshot(GetActiveSnapshot());
    UpdateActiveSnapshotCommandId();
    body();
    PopActiveSnapshot();
}

void check_snapshot_covers(Oid relid) {
    if (!IsolationUsesXactSnapshot())
        return;
    HeapTuple current = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
    if (!current)
        return;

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

bool is_added_since(Oid relid, ObjectAddress object, Snapshot snapshot) {
    HeapTuple current = SearchSysCache1(object.classId == RelationRelationId ? RELOID : CONSTROID,
                                        ObjectIdGetDatum(object.objectId));
    if (!current)
        return false;
    const TransactionId writer = HeapTupleHeaderGetXmin(current->t_data);
    ReleaseSysCache(current);
    return !TransactionIdPrecedes(writer, snapshot->xmin) &&
           rows_seen_by(snapshot, object.classId, get_object_oid_index(object.classId),
                        get_object_attnum_oid(object.classId), object.objectId)
               .empty() &&
           class_row_seen_by(relid, snapshot);
}

Vec<Oid> children_of(Oid relid) {
    Vec<Oid> children;
    if (get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE) {
        Relation parent = table_open(relid, AccessShareLock);
        PartitionDesc partitions = RelationGetPartitionDesc(parent, true);
        for (Oid child : std::span(partitions->oids, partitions->nparts))
            children.push(child);
        table_close(parent, NoLock);
    } else {
        ListCell *cell;
        foreach (cell, find_inheritance_children(relid, NoLock))
            children.push(lfirst_oid(cell));
    }
    std::ranges::sort(children);
    return children;
}

Vec<Oid> children_seen_by(Oid relid, Snapshot snapshot) {
    Vec<Oid> children;
    for (HeapTuple row :
         rows_seen_by(snapshot, InheritsRelationId, InheritsParentIndexId, Anum_pg_inherits_inhparent, relid))
        if (auto *link = reinterpret_cast<Form_pg_inherits>(GETSTRUCT(row)); !link->inhdetachpending)
            children.push(link->inhrelid);
    std::ranges::sort(children);
    return children;
}

ErrorData *try_subtransaction(Callback<bool()> body) {
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(context);
    ErrorData *volatile error = nullptr;
    PG_TRY();
    {
        if (body())
            ReleaseCurrentSubTransaction();
        else
            RollbackAndReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    return error;
}

ErrorData *catching(Callback<void()> body, Callback<bool(const ErrorData &)> is_expected) {
    ErrorData *error = try_subtransaction([&] {
        body();
        return true;
    });
    if (error && !is_expected(*error))
        ReThrowError(error);
    return error;
}

ErrorData *attempt(Callback<void()> body) {
    return catching(body, [](const ErrorData &error) { return error.sqlerrcode != ERRCODE_QUERY_CANCELED; });
}

TransactionId in_subtransaction(Callback<void()> body) {
    TransactionId id = InvalidTransactionId;
    catching(
        [&] {
            id = GetCurrentTransactionId();
            body();
        },
        [](const ErrorData &) { return false; });
    return id;
}

} // namespace scd2::pg
