#include "exec/heap_write.h"

#include "pg/compat.h"

extern "C" {
#include "access/hio.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "utils/snapmgr.h"
}

namespace scd2::exec {

bool HeapWriter::can_write(Oid relid, const pg::Strings &columns) {
    // An extension that audits or vetoes statements must get to see some.
    if (ExecutorCheckPerms_hook)
        return false;
    constexpr AclMode rights = ACL_SELECT | ACL_INSERT | ACL_UPDATE;
    Relation relation = table_open(relid, NoLock);
    const FormData_pg_class &table = *relation->rd_rel;
    bool plain = table.relkind == RELKIND_RELATION && table.relam == HEAP_TABLE_AM_OID &&
                 !table.relispartition && !table.relhassubclass && !relation->trigdesc &&
                 !relation->rd_rules && !table.relrowsecurity &&
                 pg_class_aclmask(relid, GetUserId(), rights, ACLMASK_ALL) == rights;
    for (int i = 0; plain && i < RelationGetNumberOfAttributes(relation); i++) {
        Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);
        if (!column->attisdropped)
            plain = !column->attidentity && !column->attgenerated &&
                    get_typtype(column->atttypid) != TYPTYPE_DOMAIN &&
                    (!column->atthasdef || pg::contains(columns, NameStr(column->attname)));
    }
    table_close(relation, NoLock);
    return plain;
}

HeapWriter::HeapWriter(Oid relid, const pg::Strings &columns)
    : relation_(table_open(relid, RowExclusiveLock)), estate_(CreateExecutorState()),
      target_(makeNode(ResultRelInfo)),
      positions_(columns.map([&](const char *name) { return get_attnum(relid, name) - 1; })),
      // A copy of the descriptor needs no pin, so the many slots that use it need no release.
      values_(pg::make_virtual_slot(CreateTupleDescCopyConstr(RelationGetDescr(relation_)))),
      old_row_(table_slot_create(relation_, &estate_->es_tupleTable)),
      new_row_(MakeSingleTupleTableSlot(values_->tts_tupleDescriptor, &TTSOpsHeapTuple)),
      bulk_(GetBulkInsertState()), ring_(std::exchange(bulk_->strategy, nullptr)) {
    estate_->es_output_cid = GetCurrentCommandId(true);
    estate_->es_snapshot = GetActiveSnapshot();
    InitResultRelInfo(target_, relation_, 0, nullptr, 0);
    ExecOpenIndices(target_, false);
}

void HeapWriter::insert(const TupleTableSlot *row) {
    for (int i = 0; i < positions_.size(); i++)
        pg::set(values_, positions_[i], pg::get(row, i));
    if (values_->tts_tupleDescriptor->constr)
        ExecConstraints(target_, values_, estate_);

    MemoryContext outer = MemoryContextSwitchTo(estate_->es_query_cxt);
    TupleTableSlot *&slot = batch_[batched_rows_++];
    if (!slot)
        slot = MakeSingleTupleTableSlot(values_->tts_tupleDescriptor, &TTSOpsHeapTuple);
    HeapTuple tuple = heap_form_tuple(values_->tts_tupleDescriptor, values_->tts_values, values_->tts_isnull);
    ExecStoreHeapTuple(tuple, slot, true);
    MemoryContextSwitchTo(outer);

    batched_bytes_ += tuple->t_len;
    // Values that are stored elsewhere are all read into memory when the batch is written.
    if (batched_rows_ == batch_rows || batched_bytes_ >= batch_bytes || HeapTupleHasExternal(tuple))
        flush();
}

void HeapWriter::flush() {
    // The rows will soon be read again, so they bypass the buffer cache only once they could flush it.
    written_bytes_ += batched_bytes_;
    if (written_bytes_ / BLCKSZ > static_cast<size_t>(NBuffers) / 4)
        bulk_->strategy = ring_;
    MemoryContext outer = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate_));
    table_multi_insert(relation_, batch_.data(), batched_rows_, estate_->es_output_cid, 0, bulk_);
    MemoryContextSwitchTo(outer);
    for (TupleTableSlot *row : std::span(batch_.data(), batched_rows_)) {
        if (target_->ri_NumIndices > 0)
            pg::insert_index_entries(target_, row, estate_);
        ExecClearTuple(row);
    }
    ResetPerTupleExprContext(estate_);
    batched_rows_ = 0;
    batched_bytes_ = 0;
}

bool HeapWriter::update(ItemPointerData tid, AttrNumber column, NullableDatum value) {
    if (!checked_identity_)
        CheckCmdReplicaIdentity(relation_, CMD_UPDATE);
    checked_identity_ = true;
    if (!table_tuple_fetch_row_version(relation_, &tid, estate_->es_snapshot, old_row_))
        return false;
    slot_getallattrs(old_row_);
    pg::set(old_row_, column - 1, value);

    MemoryContext outer = MemoryContextSwitchTo(new_row_->tts_mcxt);
    ExecStoreHeapTuple(
        heap_form_tuple(new_row_->tts_tupleDescriptor, old_row_->tts_values, old_row_->tts_isnull), new_row_,
        true);
    MemoryContextSwitchTo(GetPerTupleMemoryContext(estate_));
    if (new_row_->tts_tupleDescriptor->constr)
        ExecConstraints(target_, new_row_, estate_);
    bool updated = pg::update_row(target_, &tid, new_row_, estate_) == TM_Ok;
    MemoryContextSwitchTo(outer);
    ResetPerTupleExprContext(estate_);
    return updated;
}

void HeapWriter::end() {
    if (batched_rows_ > 0)
        flush();
    FreeBulkInsertState(bulk_);
    table_finish_bulk_insert(relation_, 0);
    ExecCloseIndices(target_);
    ExecResetTupleTable(estate_->es_tupleTable, false);
    FreeExecutorState(estate_);
    table_close(relation_, NoLock);
    CommandCounterIncrement();
}

} // namespace scd2::exec
