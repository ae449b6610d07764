#include "exec/heap_scan.h"

extern "C" {
#include "access/heapam.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "executor/instrument.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "utils/snapmgr.h"
}

namespace scd2::exec {
namespace {

// Bounds the memory for Leaf::wanted.
constexpr BlockNumber most_wanted_blocks = 1 << 20;
constexpr uint64 all_offsets = ~uint64{0};

struct PlainScan {
    Oid relid;
    pg::Vec<int> positions;
    List *conditions;
};

// For each of the node's outputs, the input that it is, from 0. Nothing if it computes any.
std::optional<pg::Vec<int>> picked_columns(const Plan *plan) {
    pg::Vec<int> positions;
    ListCell *cell;
    foreach (cell, plan->targetlist) {
        Expr *column = lfirst_node(TargetEntry, cell)->expr;
        while (IsA(column, RelabelType))
            column = castNode(RelabelType, column)->arg;
        if (!IsA(column, Var) || castNode(Var, column)->varattno <= 0)
            return std::nullopt;
        positions.push(castNode(Var, column)->varattno - 1);
    }
    return positions;
}

bool collect_plain_scans(const PlannedStmt *statement, const Plan *plan, pg::Vec<PlainScan> &scans) {
    if (contain_volatile_functions(reinterpret_cast<Node *>(plan->qual)))
        return false;
    ListCell *cell;
    if (IsA(plan, Append)) {
        foreach (cell, reinterpret_cast<const Append *>(plan)->appendplans)
            if (!collect_plain_scans(statement, static_cast<Plan *>(lfirst(cell)), scans))
                return false;
        return true;
    }
    const std::optional<pg::Vec<int>> picked =
        IsA(plan, SeqScan) || IsA(plan, Gather) ? picked_columns(plan) : std::nullopt;
    if (!picked)
        return false;
    if (IsA(plan, Gather)) {
        if (plan != statement->planTree || plan->qual != NIL ||
            !collect_plain_scans(statement, plan->lefttree, scans))
            return false;
        for (PlainScan &scan : scans)
            scan.positions = picked->map([&](int column) { return scan.positions[column]; });
        // A parallel plan orders partitions by size, which changes from run to run.
        std::ranges::sort(scans, {}, &PlainScan::relid);
        return true;
    }

    PlainScan scan{rt_fetch(reinterpret_cast<const Scan *>(plan)->scanrelid, statement->rtable)->relid,
                   *picked, plan->qual};
    Relation relation = table_open(scan.relid, AccessShareLock);
    bool plain = relation->rd_rel->relam == HEAP_TABLE_AM_OID && RelationIsScannable(relation);
    table_close(relation, NoLock);
    scans.push(scan);
    return plain;
}

// The commonest case of HeapTupleSatisfiesVisibility(): inserted by a transaction that had committed before
// any that the snapshot cannot see began, and never deleted.
bool is_plainly_visible(HeapTupleHeader tuple, Snapshot snapshot) {
    constexpr uint16 hints = HEAP_XMIN_COMMITTED | HEAP_XMAX_INVALID;
    TransactionId inserter = HeapTupleHeaderGetRawXmin(tuple);
    return (tuple->t_infomask & hints) == hints && static_cast<int32>(inserter - snapshot->xmin) < 0;
}

// Being immutable is not enough: text search reads its configuration, AT TIME ZONE its abbreviations, and a
// test of a row the attributes of its type. So only operators and casts on plain values are trusted.
bool may_depend_on_more_than_tuple(Node *node, void *) {
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_Var:
        if (castNode(Var, node)->varattno <= 0)
            return true;
        [[fallthrough]];
    case T_Const: {
        Oid type = getBaseType(exprType(node));
        Oid element = get_element_type(type);
        return type_is_rowtype(OidIsValid(element) ? element : type);
    }
    case T_FuncExpr:
        if (CoercionForm form = castNode(FuncExpr, node)->funcformat;
            form != COERCE_EXPLICIT_CAST && form != COERCE_IMPLICIT_CAST)
            return true;
        [[fallthrough]];
    case T_List:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CoalesceExpr:
    case T_DistinctExpr:
    case T_NullTest:
    case T_OpExpr:
    case T_RelabelType:
    case T_ScalarArrayOpExpr:
        return pg::walk_expression(node, may_depend_on_more_than_tuple, nullptr);
    default:
        return true;
    }
}

bool has_repeatable_conditions(const PlannedStmt *statement, const PlainScan &scan) {
    // The plan lists the users' functions in it. Those could be replaced, whatever they declare.
    auto *conditions = reinterpret_cast<Node *>(scan.conditions);
    return !conditions || (statement->invalItems == NIL && !contain_mutable_functions(conditions) &&
                           !may_depend_on_more_than_tuple(conditions, nullptr));
}

} // namespace

HeapScan *HeapScan::of(PlannedStmt *statement, bool reads_every_page) {
    static_assert(MaxHeapTuplesPerPage < 1 << offset_bits);
    pg::Vec<PlainScan> scans;
    if ((IsolationIsSerializable() && !reads_every_page) || statement->subplans != NIL ||
        !collect_plain_scans(statement, statement->planTree, scans) ||
        scans.size() > 1 << (row_id_bits - leaf_shift))
        return nullptr;
    const bool repeatable = std::ranges::all_of(
        scans, [&](const PlainScan &scan) { return has_repeatable_conditions(statement, scan); });
    // Workers are given up only for a filter that is cheap, and lets a later run skip rows.
    if (IsA(statement->planTree, Gather) && !repeatable)
        return nullptr;
    pg::check_rights_to_run(statement);

    auto *heap = pg::make<HeapScan>();
    heap->statement_ = statement;
    heap->repeatable_ = repeatable;
    heap->snapshot_ = GetActiveSnapshot();
    for (const PlainScan &scan : scans) {
        Relation relation = table_open(scan.relid, NoLock);
        pgstat_count_heap_scan(relation);
        PredicateLockRelation(relation, heap->snapshot_);
        TupleDesc descriptor = RelationGetDescr(relation);
        Leaf &leaf =
            heap->leaves_.push({relation, scan.positions, Row(descriptor, scan.positions), scan.conditions,
                                nullptr, nullptr, RelationGetNumberOfBlocks(relation), nullptr});
        heap->block_count_ += leaf.block_count;
        // VACUUM and ANALYZE overwrite the catalogs' tuples.
        heap->repeatable_ &= !IsCatalogRelation(relation);
        if (scan.conditions == NIL)
            continue;
        leaf.filter = ExecInitQual(scan.conditions, nullptr);
        leaf.filter_input = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(descriptor), &TTSOpsHeapTuple);
        if (!heap->filter_context_)
            heap->filter_context_ = CreateStandaloneExprContext();
    }
    // Like a sequential scan, keep a large table from flushing the buffer cache.
    if (heap->block_count_ > static_cast<uint64>(NBuffers) / 4)
        heap->bulk_read_ = GetAccessStrategy(BAS_BULKREAD);
    return heap;
}

void HeapScan::describe(Parcel &parcel) {
    parcel.put_text(nodeToString(statement_));
    for (Leaf &leaf : leaves_) {
        list_wanted(leaf);
        parcel.put(leaf.block_count);
        parcel.put_all(
            std::span(leaf.wanted, leaf.wanted ? std::min(leaf.block_count, most_wanted_blocks) : 0));
    }
}

HeapScan &HeapScan::as_described(ParcelReader &parcel) {
    HeapScan &heap = *of(castNode(PlannedStmt, stringToNode(parcel.take_text())), true);
    for (Leaf &leaf : heap.leaves_) {
        leaf.block_count = parcel.take<BlockNumber>();
        if (const std::span wanted = parcel.take_all<uint64>(); !wanted.empty())
            leaf.wanted = wanted.data();
    }
    return heap;
}

int HeapScan::useful_workers(bool reads_little) const {
    Query *conditions = makeNode(Query);
    for (const Leaf &leaf : leaves_) {
        if (RelationUsesLocalBuffers(leaf.relation))
            return 0;
        conditions->targetList = list_concat(conditions->targetList, leaf.conditions);
    }
    if (!IsUnderPostmaster || IsParallelWorker() || max_parallel_hazard(conditions) != PROPARALLEL_SAFE)
        return 0;
    // The setting is meant for the executor. This scan is quicker, so a worker needs more pages to pay off.
    const uint64 margin = reads_little ? 64 : 16;
    return std::min<uint64>(max_parallel_workers_per_gather,
                            block_count_ / std::max<uint64>(min_parallel_table_scan_size * margin, 1));
}

void HeapScan::narrow_to(Oid table_id, Oid index_id) {
    Leaf *found = std::ranges::find(leaves_, table_id,
                                    [](const Leaf &leaf) { return RelationGetRelid(leaf.relation); });
    if (found != leaves_.end())
        found->narrowing_index = index_id;
}

void HeapScan::list_wanted(Leaf &leaf) {
    if (!OidIsValid(leaf.narrowing_index))
        return;
    Relation index = index_open(std::exchange(leaf.narrowing_index, InvalidOid), AccessShareLock);
    const FormData_pg_class &table = *leaf.relation->rd_rel;
    double rows = table.relpages > 0 ? double{table.reltuples} / table.relpages * leaf.block_count : 0;
    // An index that was built over broken HOT chains may lack rows that an older snapshot sees.
    if (rows > 1.5 * index->rd_rel->reltuples && !index->rd_index->indcheckxmin) {
        auto *wanted =
            pg::allocate<uint64>(std::min(leaf.block_count, most_wanted_blocks), GetMemoryChunkContext(this));
        IndexScanDesc scan = pg::begin_whole_index_scan(leaf.relation, index, snapshot_);
        while (ItemPointer tid = index_getnext_tid(scan, ForwardScanDirection))
            if (BlockNumber block = ItemPointerGetBlockNumber(tid); block < leaf.block_count)
                wanted[block % most_wanted_blocks] |= uint64{1} << ItemPointerGetOffsetNumber(tid) % 64;
        index_endscan(scan);
        leaf.wanted = wanted;
    }
    index_close(index, NoLock);
}

int HeapScan::list_tuples(uint64 wanted) {
    const OffsetNumber last = PageGetMaxOffsetNumber(page_);
    int count = 0;
    bool chained = false;
    for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++) {
        if (!(wanted >> offset % 64 & 1))
            continue;
        ItemId item = PageGetItemId(page_, offset);
        chained |= ItemIdIsRedirected(item);
        if (ItemIdIsNormal(item)) {
            __builtin_prefetch(tuple_at(offset));
            visible_[count++] = offset;
        }
    }
    if (wanted == all_offsets)
        return count;
    // An index knows only the start of a HOT chain, whose row may now be anywhere on the page.
    for (int i = 0; i < count; i++)
        chained |= (tuple_at(visible_[i])->t_infomask2 & HEAP_HOT_UPDATED) != 0;
    return chained ? list_tuples(all_offsets) : count;
}

// Leaves the offsets in visible_. The page's pin keeps the tuples in place.
int HeapScan::read_visible(const Leaf &leaf, BlockNumber block) {
    heap_page_prune_opt(leaf.relation, buffer_);
    lock_page(leaf);
    const bool all_visible = PageIsAllVisible(page_) && !snapshot_->takenDuringRecovery;
    prefetch_next_page(page_);
    int count = list_tuples(leaf.wanted_in(block));
    if (!all_visible) {
        auto invisible = [&](OffsetNumber offset) {
            if (is_plainly_visible(tuple_at(offset), snapshot_))
                return false;
            HeapTupleData tuple = heap_tuple(leaf, block, offset);
            const bool visible = HeapTupleSatisfiesVisibility(&tuple, snapshot_, buffer_);
            HeapCheckForSerializableConflictOut(visible, leaf.relation, &tuple, buffer_, snapshot_);
            return !visible;
        };
        count = std::remove_if(visible_.begin(), visible_.begin() + count, invisible) - visible_.begin();
    }
    LockBuffer(buffer_, BUFFER_LOCK_UNLOCK);
    // Despite its name, this adds to a table's seq_tup_read.
    pgstat_count_index_tuples(leaf.relation, count);
    return count;
}

HeapTupleData HeapScan::heap_tuple(const Leaf &leaf, BlockNumber block, OffsetNumber offset) const {
    HeapTupleData tuple{
        ItemIdGetLength(PageGetItemId(page_, offset)), {}, RelationGetRelid(leaf.relation), tuple_at(offset)};
    ItemPointerSet(&tuple.t_self, block, offset);
    return tuple;
}

bool HeapScan::passes_filter(const Leaf &leaf, BlockNumber block, OffsetNumber offset) {
    HeapTupleData tuple = heap_tuple(leaf, block, offset);
    filter_context_->ecxt_scantuple = ExecStoreHeapTuple(&tuple, leaf.filter_input, false);
    return ExecQualAndReset(leaf.filter, filter_context_);
}

uint64 HeapScan::Leaf::wanted_in(BlockNumber block) const {
    return wanted ? wanted[block % most_wanted_blocks] : all_offsets;
}

void HeapScan::begin_pass(Blocks blocks) {
    list_wanted(leaves_[blocks.leaf]);
    unpinned_ = blocks;
    next_buffer_ = pin_next();
}

BlockNumber HeapScan::next_block() {
    while (unpinned_.first < unpinned_.end)
        if (const BlockNumber block = std::exchange(unpinned_.first, unpinned_.first + unpinned_.stride);
            leaves_[unpinned_.leaf].wanted_in(block))
            return block;
    return InvalidBlockNumber;
}

Buffer HeapScan::pin_next() {
    if (ahead_.is_active())
        return ahead_.pin_next();
    const BlockNumber block = next_block();
    if (block == InvalidBlockNumber)
        return InvalidBuffer;
    // A table's pages tend to fill neighbouring buffers, up or down. A guess saves a lookup that misses the
    // processor's caches.
    const Leaf &leaf = leaves_[unpinned_.leaf];
    if (const Buffer guess = buffer_ + buffer_step_; guess > 0 && guess <= NBuffers &&
                                                     !RelationUsesLocalBuffers(leaf.relation) &&
                                                     pg::pin_if_holds(guess, leaf.relation, block)) {
        pgstat_count_buffer_read(leaf.relation);
        pgstat_count_buffer_hit(leaf.relation);
        return guess;
    }
    const int64 reads = pgBufferUsage.shared_blks_read;
    const Buffer buffer = ReadBufferExtended(leaf.relation, MAIN_FORKNUM, block, RBM_NORMAL, bulk_read_);
    buffer_step_ = buffer < buffer_ ? -1 : 1;
    // Reading ahead would slow a table that is in the buffers, so it waits for a page that is not.
    if (pgBufferUsage.shared_blks_read != reads)
        ahead_.begin(
            leaf.relation, bulk_read_, unpinned_.stride == 1 && !leaf.wanted,
            [](void *self) { return static_cast<HeapScan *>(self)->next_block(); }, this);
    return buffer;
}

bool HeapScan::turn_page() {
    CHECK_FOR_INTERRUPTS();
    release();
    if (!BufferIsValid(next_buffer_))
        return false;
    hold(leaves_[unpinned_.leaf], next_buffer_);
    next_buffer_ = pin_next();
    to_next_page_ = BufferIsValid(next_buffer_) ? BufferGetPage(next_buffer_) - page_ : 0;
    return true;
}

void HeapScan::end_pass() {
    release();
    if (BufferIsValid(next_buffer_))
        ReleaseBuffer(std::exchange(next_buffer_, InvalidBuffer));
    ahead_.end();
}

void HeapScan::hold(const Leaf &leaf, Buffer buffer) {
    pinned_leaf_ = &leaf;
    buffer_ = buffer;
    page_ = BufferGetPage(buffer);
}

void HeapScan::lock_page(const Leaf &leaf) {
    LockBuffer(buffer_, BUFFER_LOCK_SHARE);
    pg::check_not_too_old(snapshot_, leaf.relation, page_);
}

void HeapScan::release() {
    if (std::exchange(pinned_leaf_, nullptr))
        ReleaseBuffer(buffer_);
}

// The snapshot saw the row, so it has not been pruned, and its line pointer still leads to it.
Row &HeapScan::fetch(RowId id) {
    Leaf &leaf = leaves_[id >> leaf_shift];
    ItemPointerData tid = tid_of(id);
    if (const BlockNumber block = ItemPointerGetBlockNumber(&tid);
        pinned_leaf_ != &leaf || BufferGetBlockNumber(buffer_) != block) {
        release();
        hold(leaf, ReadBufferExtended(leaf.relation, MAIN_FORKNUM, block, RBM_NORMAL, bulk_read_));
    }
    lock_page(leaf);
    point_at(leaf.row, ItemPointerGetOffsetNumber(&tid));
    LockBuffer(buffer_, BUFFER_LOCK_UNLOCK);
    return leaf.row;
}

ItemPointerData HeapScan::tid_of(RowId id) {
    ItemPointerData tid;
    ItemPointerSet(&tid, static_cast<BlockNumber>(id >> offset_bits), id % (1 << offset_bits));
    return tid;
}

void HeapScan::end() {
    release();
    for (const Leaf &leaf : leaves_)
        table_close(leaf.relation, NoLock);
}

} // namespace scd2::exec
