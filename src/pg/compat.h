// Every difference between the supported major versions of the server.
#pragma once

#include "pg/server.h"

extern "C" {
#include "access/genam.h"
#include "access/tableam.h"
#include "access/xlogreader.h"
#include "catalog/pg_namespace.h"
#include "nodes/nodeFuncs.h"
#include "replication/slot.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "utils/acl.h"
#include "utils/guc_tables.h"
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"
#endif
}

#if PG_VERSION_NUM < 150000
#error "scd2 needs PostgreSQL 15 or later"
#endif

namespace scd2::pg {

#if PG_VERSION_NUM >= 160000
using TreeWalker = tree_walker_callback;
using TreeMutator = tree_mutator_callback;
#else
using TreeWalker = bool (*)();
using TreeMutator = Node *(*)();
#endif

inline TreeWalker as_walker(bool (*walker)(Node *, void *)) {
    return reinterpret_cast<TreeWalker>(reinterpret_cast<void (*)()>(walker));
}

inline bool walk_expression(Node *node, bool (*walker)(Node *, void *), void *context) {
    return expression_tree_walker(node, as_walker(walker), context);
}

inline bool walk_query(Query *query, bool (*walker)(Node *, void *), void *context, int flags = 0) {
    return query_tree_walker(query, as_walker(walker), context, flags);
}

inline TreeMutator as_mutator(Node *(*mutator)(Node *, void *)) {
    return reinterpret_cast<TreeMutator>(reinterpret_cast<void (*)()>(mutator));
}

inline Node *mutate_expression(Node *node, Node *(*mutator)(Node *, void *), void *context) {
    return expression_tree_mutator(node, as_mutator(mutator), context);
}

inline Query *mutate_query(Query *query, Node *(*mutator)(Node *, void *), void *context) {
    return query_tree_mutator(query, as_mutator(mutator), context, 0);
}

// With those that no library has defined, which pg_settings leaves out.
inline std::span<config_generic *> all_settings() {
#if PG_VERSION_NUM >= 160000
    int count = 0;
    config_generic **variables = get_guc_variables(&count);
    return {variables, static_cast<size_t>(count)};
#else
    return {get_guc_variables(), static_cast<size_t>(GetNumConfigOptions())};
#endif
}

inline bool owns_relation(Oid relid) {
#if PG_VERSION_NUM >= 160000
    return object_ownercheck(RelationRelationId, relid, GetUserId());
#else
    return pg_class_ownercheck(relid, GetUserId());
#endif
}

inline bool may_use_schema(Oid schema) {
#if PG_VERSION_NUM >= 160000
    return object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_USAGE) == ACLCHECK_OK;
#else
    return pg_namespace_aclcheck(schema, GetUserId(), ACL_USAGE) == ACLCHECK_OK;
#endif
}

// The executor's check of privileges on relations and columns.
inline void check_rights_to_run(const PlannedStmt *statement) {
#if PG_VERSION_NUM >= 160000
    ExecCheckPermissions(statement->rtable, statement->permInfos, true);
#else
    ExecCheckRTPerms(statement->rtable, true);
#endif
}

// Changes whenever the relation is rewritten or truncated.
inline Oid file_number(Relation relation) {
#if PG_VERSION_NUM >= 160000
    return relation->rd_locator.relNumber;
#else
    return relation->rd_node.relNode;
#endif
}

// Pins the shared buffer if it holds this block.
inline bool pin_if_holds(Buffer buffer, Relation relation, BlockNumber block) {
#if PG_VERSION_NUM >= 160000
    return ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, buffer);
#else
    return ReadRecentBuffer(relation->rd_node, MAIN_FORKNUM, block, buffer);
#endif
}

// Pins blocks in the order in which `next(state)` names them, until it gives InvalidBlockNumber, and reads
// ahead as the server's own scans do. Before 17 those leave that to the kernel, and begin() does nothing.
class ReadAhead {
public:
    using Next = BlockNumber (*)(void *state);

    bool is_active() const { return stream_; }
#if PG_VERSION_NUM >= 170000
    void begin(Relation relation, BufferAccessStrategy strategy, bool sequential, Next next, void *state) {
        next_ = next;
        state_ = state;
        auto callback = [](ReadStream *, void *self, void *) {
            return static_cast<ReadAhead *>(self)->next_(static_cast<ReadAhead *>(self)->state_);
        };
        stream_ = read_stream_begin_relation(sequential ? READ_STREAM_SEQUENTIAL : READ_STREAM_DEFAULT,
                                             strategy, relation, MAIN_FORKNUM, callback, this, 0);
    }
    Buffer pin_next() {
        return read_stream_next_buffer(stream_, nullptr);
    }
    void end() {
        if (stream_)
            read_stream_end(std::exchange(stream_, nullptr));
    }

private:
    ReadStream *stream_ = nullptr;
    Next next_ = nullptr;
    void *state_ = nullptr;
#else
    void begin(Relation, BufferAccessStrategy, bool, Next, void *) {}
    Buffer pin_next() {
        return InvalidBuffer;
    }
    void end() {}

private:
    void *stream_ = nullptr;
#endif
};

// Raises 72000 if old_snapshot_threshold may have let vacuum remove rows that the snapshot sees on this
// locked page.
inline void check_not_too_old([[maybe_unused]] Snapshot snapshot, [[maybe_unused]] Relation relation,
                              [[maybe_unused]] Page page) {
#if PG_VERSION_NUM < 170000
    TestForOldSnapshot(snapshot, relation, page);
#endif
}

inline IndexScanDesc begin_whole_index_scan(Relation heap, Relation index, Snapshot snapshot) {
#if PG_VERSION_NUM >= 180000
    IndexScanDesc scan = index_beginscan(heap, index, snapshot, nullptr, 0, 0);
#else
    IndexScanDesc scan = index_beginscan(heap, index, snapshot, 0, 0);
#endif
    index_rescan(scan, nullptr, 0, nullptr, 0);
    return scan;
}

inline void insert_index_entries(ResultRelInfo *target, TupleTableSlot *row, EState *estate) {
#if PG_VERSION_NUM >= 160000
    ExecInsertIndexTuples(target, row, estate, false, false, nullptr, NIL, false);
#else
    ExecInsertIndexTuples(target, row, estate, false, false, nullptr, NIL);
#endif
}

// Replaces the row at `tid` with `row`, in the table and in its indexes.
inline TM_Result update_row(ResultRelInfo *target, ItemPointer tid, TupleTableSlot *row, EState *estate) {
    TM_FailureData failure;
    LockTupleMode lock;
#if PG_VERSION_NUM >= 160000
    TU_UpdateIndexes indexes = TU_None;
#else
    bool indexes = false;
#endif
    TM_Result result =
        table_tuple_update(target->ri_RelationDesc, tid, row, estate->es_output_cid, estate->es_snapshot,
                           InvalidSnapshot, true, &failure, &lock, &indexes);
    if (result != TM_Ok || !indexes || target->ri_NumIndices == 0)
        return result;
#if PG_VERSION_NUM >= 160000
    ExecInsertIndexTuples(target, row, estate, false, false, nullptr, NIL, indexes == TU_Summarizing);
#else
    insert_index_entries(target, row, estate);
#endif
    return result;
}

// Runs a query for `limit` more rows, or to its end if that is 0.
inline void run_executor(QueryDesc *query, uint64 limit) {
#if PG_VERSION_NUM >= 180000
    ExecutorRun(query, ForwardScanDirection, limit);
#else
    ExecutorRun(query, ForwardScanDirection, limit, limit == 0);
#endif
}

inline bool holds_lock(const LOCKTAG &tag, LOCKMODE mode) {
#if PG_VERSION_NUM >= 170000
    return LockHeldByMe(&tag, mode, false);
#else
    return LockHeldByMe(&tag, mode);
#endif
}

// Raises 55006 if another session has the replication slot.
inline void acquire_slot(const char *name) {
#if PG_VERSION_NUM >= 180000
    ReplicationSlotAcquire(name, true, true);
#else
    ReplicationSlotAcquire(name, true);
#endif
}

// Of the first block that a record of the log changes.
inline Oid file_number(const XLogReaderState *record) {
#if PG_VERSION_NUM >= 160000
    return XLogRecGetBlock(record, 0)->rlocator.relNumber;
#else
    return XLogRecGetBlock(record, 0)->rnode.relNode;
#endif
}

inline bool is_invalidated(const ReplicationSlotPersistentData &slot) {
#if PG_VERSION_NUM >= 160000
    return slot.invalidated != RS_INVAL_NONE;
#else
    return slot.restart_lsn == InvalidXLogRecPtr;
#endif
}

inline bool may_set_role(Oid role) {
#if PG_VERSION_NUM >= 160000
    return member_can_set_role(GetUserId(), role);
#else
    return is_member_of_role(GetUserId(), role);
#endif
}

} // namespace scd2::pg
