// Reading tables page by page, for the queries whose plans would do no more than that.
#pragma once

#include "exec/parcel.h"
#include "exec/row.h"
#include "pg/compat.h"
#include "pg/spi.h"

extern "C" {
#include "storage/bufmgr.h"
}

namespace scd2::exec {

// Names a row so that it can be read again. Rows are read in ascending order of id.
using RowId = uint64;
constexpr int row_id_bits = 56;

class HeapScan {
public:
    struct Leaf {
        Relation relation;
        pg::Vec<int> positions; // of the query's columns among the table's attributes
        Row row;
        List *conditions;
        ExprState *filter; // for those, or null
        TupleTableSlot *filter_input;
        BlockNumber block_count;
        const uint64 *wanted; // for each block, a bit for each offset; both wrap around. Null means all.
        Oid narrowing_index = InvalidOid; // from which that is yet to be made

        uint64 wanted_in(BlockNumber block) const;
    };

    // Null unless the query only reads plain columns from sequential scans of heap tables. Whatever else
    // could matter, such as row-level security or a foreign table, shows in the plan. Checks the caller's
    // privileges as the executor does. Reads under the active snapshot. Under SERIALIZABLE it is null too,
    // unless the caller will read every page: then it takes the predicate locks of a sequential scan.
    static HeapScan *of(PlannedStmt *statement, bool reads_every_page = false);
    // For a parallel worker. The tables may grow meanwhile, so it goes by the leader's sizes.
    void describe(Parcel &parcel);
    static HeapScan &as_described(ParcelReader &parcel);

    const pg::Vec<Leaf> &leaves() const { return leaves_; }
    Snapshot snapshot() const { return snapshot_; }
    uint64 block_count() const { return block_count_; }
    // How many parallel workers may share the scan, and are worth starting.
    int useful_workers(bool reads_little) const;
    // Whether a tuple that is among the rows once always is, with the same bytes, for as long as it is
    // visible.
    bool is_repeatable() const { return repeatable_; }
    // Has scan() skip most of the table's rows that are not in this partial index, if those seem to be many.
    void narrow_to(Oid table, Oid index);

    // Calls visit(row, id) for each row, in a memory context that is reset afterwards, until it
    // returns false. A `stride` above 1 reads only one page in that many, each table's last among them.
    template <class Visit>
    void scan(Visit visit, BlockNumber stride = 1) {
        for (int leaf = 0; leaf < leaves_.size(); leaf++)
            if (const BlockNumber count = leaves_[leaf].block_count; !scan_blocks(
                    {leaf, (count - 1) % stride, count, stride}, [](Row &) { return true; }, visit, [] {}))
                return;
    }

    struct Blocks {
        int leaf;
        uint64 first;
        uint64 end;
        uint64 stride = 1;
    };
    // The same for some pages, without the rows that sift(row) rejects. That comes before the query's
    // conditions, so it sees rows that the caller may not, and must neither raise an error nor allocate.
    // Calls pause() after each page, and returns whether it read them all.
    template <class Sift, class Visit, class Pause>
    pg_attribute_always_inline bool scan_blocks(Blocks blocks, Sift &&sift, Visit &&visit, Pause &&pause) {
        Leaf &leaf = leaves_[blocks.leaf];
        bool wanted = true;
        for (begin_pass(blocks); wanted && turn_page(); pause()) {
            const BlockNumber block = BufferGetBlockNumber(buffer_);
            const int count = read_visible(leaf, block);
            for (int i = 0; wanted && i < count; i++) {
                point_at(leaf.row, visible_[i]);
                prefetch_next_page(leaf.row.tuple());
                if (sift(leaf.row) && (!leaf.filter || passes_filter(leaf, block, visible_[i])))
                    scratch_.use([&] { wanted = visit(leaf.row, id_of(blocks.leaf, block, visible_[i])); });
            }
        }
        end_pass();
        return wanted;
    }

    Row &fetch(RowId id);
    Oid table_of(RowId id) const { return RelationGetRelid(leaves_[id >> leaf_shift].relation); }
    static ItemPointerData tid_of(RowId id);
    void end();

private:
    static constexpr int offset_bits = 12;
    static constexpr int leaf_shift = offset_bits + 32;

    static RowId id_of(int leaf, BlockNumber block, OffsetNumber offset) {
        return RowId(leaf) << leaf_shift | RowId(block) << offset_bits | offset;
    }
    HeapTupleHeader tuple_at(OffsetNumber offset) const {
        return reinterpret_cast<HeapTupleHeader>(PageGetItem(page_, PageGetItemId(page_, offset)));
    }

    HeapTupleData heap_tuple(const Leaf &leaf, BlockNumber block, OffsetNumber offset) const;
    void point_at(Row &row, OffsetNumber offset) const {
        row.point_at(tuple_at(offset), ItemIdGetLength(PageGetItemId(page_, offset)));
    }
    // The scan waits mostly for memory. The next page tends to have its tuples in the same places, so it is
    // fetched piece by piece while this one is read.
    void prefetch_next_page(const void *place) const {
        for (int line = 0; line < 3; line++)
            __builtin_prefetch(static_cast<const char *>(place) + to_next_page_ + 64 * line);
    }

    void list_wanted(Leaf &leaf);
    void begin_pass(Blocks blocks);
    BlockNumber next_block();
    Buffer pin_next();
    bool turn_page();
    void end_pass();
    int read_visible(const Leaf &leaf, BlockNumber block);
    int list_tuples(uint64 wanted);
    bool passes_filter(const Leaf &leaf, BlockNumber block, OffsetNumber offset);
    void hold(const Leaf &leaf, Buffer buffer);
    void lock_page(const Leaf &leaf);
    void release();

    const PlannedStmt *statement_ = nullptr;
    pg::Vec<Leaf> leaves_;
    uint64 block_count_ = 0;
    bool repeatable_ = true;
    ExprContext *filter_context_ = nullptr;
    Snapshot snapshot_ = nullptr;
    BufferAccessStrategy bulk_read_ = nullptr;
    Blocks unpinned_{}; // what is left of the pass
    pg::ReadAhead ahead_;
    Buffer next_buffer_ = InvalidBuffer;
    int buffer_step_ = 1;
    ptrdiff_t to_next_page_ = 0;
    const Leaf *pinned_leaf_ = nullptr;
    Buffer buffer_ = InvalidBuffer;
    Page page_ = nullptr;
    std::array<OffsetNumber, MaxHeapTuplesPerPage> visible_;
    pg::Scratch scratch_;
};

} // namespace scd2::exec
