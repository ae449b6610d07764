#include "exec/spool.h"

#include "pg/spi.h"

extern "C" {
#include "utils/typcache.h"
}

namespace scd2::exec {

Spool::Spool(const pg::Columns &columns, int kilobytes)
    : blank_(pg::make_virtual_slot(pg::descriptor_of(columns))),
      current_(MakeSingleTupleTableSlot(blank_->tts_tupleDescriptor, &TTSOpsMinimalTuple)),
      store_(tuplestore_begin_heap(false, false, kilobytes)) {}

TupleTableSlot *Spool::next() {
    // A row read from disk belongs to the slot, so it must outlive the caller's context.
    MemoryContext outer = MemoryContextSwitchTo(current_->tts_mcxt);
    bool found = tuplestore_gettupleslot(store_, true, false, current_);
    MemoryContextSwitchTo(outer);
    if (!found)
        return nullptr;
    slot_getallattrs(current_);
    return current_;
}

void Spool::expose(const char *name) const {
    pg::register_rows(name, blank_->tts_tupleDescriptor, store_);
}

Sorter::Sorter(const pg::Columns &columns, int key_count, int kilobytes)
    : blank_(pg::make_virtual_slot(pg::descriptor_of(columns))),
      current_(MakeSingleTupleTableSlot(blank_->tts_tupleDescriptor, &TTSOpsMinimalTuple)),
      keys_(pg::allocate<SortSupportData>(key_count)) {
    pg::Vec<AttrNumber> numbers;
    pg::Vec<Oid> operators;
    pg::Vec<Oid> collations;
    pg::Vec<bool> nulls_first;
    for (int i = 0; i < key_count; i++) {
        keys_[i].ssup_cxt = CurrentMemoryContext;
        keys_[i].ssup_collation = collations.push(columns[i].collation);
        keys_[i].ssup_nulls_first = nulls_first.push(true);
        keys_[i].ssup_attno = numbers.push(i + 1);
        operators.push(lookup_type_cache(getBaseType(columns[i].type), TYPECACHE_LT_OPR)->lt_opr);
        PrepareSortSupportFromOrderingOp(operators[i], &keys_[i]);
    }
    sort_ = tuplesort_begin_heap(blank_->tts_tupleDescriptor, key_count, numbers.begin(), operators.begin(),
                                 collations.begin(), nulls_first.begin(), kilobytes, nullptr,
                                 TUPLESORT_RANDOMACCESS);
}

void Sorter::start() {
    if (std::exchange(sorted_, true))
        tuplesort_rescan(sort_);
    else
        tuplesort_performsort(sort_);
    advance();
}

void Sorter::advance() {
    if (tuplesort_gettupleslot(sort_, true, false, current_, nullptr))
        slot_getsomeattrs(current_, deformed_count_);
}

pg::Values Sorter::take() {
    TupleDesc columns = current_->tts_tupleDescriptor;
    // One allocation holds the tuple and its values. The slot has it in a heap tuple's guise.
    HeapTupleData tuple = reinterpret_cast<MinimalTupleTableSlot *>(current_)->minhdr;
    const size_t length = tuple.t_len - MINIMAL_TUPLE_OFFSET;
    const size_t values_at = MAXALIGN(tuple.t_len);
    auto *bytes = static_cast<char *>(palloc(values_at + columns->natts * (sizeof(Datum) + sizeof(bool))));
    memcpy(bytes + MINIMAL_TUPLE_OFFSET, reinterpret_cast<char *>(tuple.t_data) + MINIMAL_TUPLE_OFFSET,
           length);
    tuple.t_data = reinterpret_cast<HeapTupleHeader>(bytes);
    auto *datums = reinterpret_cast<Datum *>(bytes + values_at);
    const pg::Values row(datums, reinterpret_cast<bool *>(datums + columns->natts));
    heap_deform_tuple(&tuple, columns, row.datums, row.nulls);
    advance();
    return row;
}

int Sorter::compare(pg::Values a, pg::Values b, int count) const {
    for (int i = 0; i < count; i++)
        if (int order = ApplySortComparator(a.datums[i], a.nulls[i], b.datums[i], b.nulls[i], &keys_[i]))
            return order;
    return 0;
}

} // namespace scd2::exec
