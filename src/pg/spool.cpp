#include "pg/spool.h"

#include "pg/spi.h"

extern "C" {
#include "utils/typcache.h"
}

namespace scd2::pg {

Spool::Spool(const Columns &columns, int kilobytes)
    : blank_(make_virtual_slot(descriptor_of(columns))),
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
    register_rows(name, blank_->tts_tupleDescriptor, store_);
}

Sorter::Sorter(const Columns &columns, int key_count, int kilobytes)
    : blank_(make_virtual_slot(descriptor_of(columns))),
      current_(MakeSingleTupleTableSlot(blank_->tts_tupleDescriptor, &TTSOpsMinimalTuple)),
      keys_(allocate<SortSupportData>(key_count)) {
    Vec<AttrNumber> numbers;
    Vec<Oid> operators;
    Vec<Oid> collations;
    Vec<bool> nulls_first;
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

int Sorter::compare(const TupleTableSlot *a, const TupleTableSlot *b, int count) const {
    for (int i = 0; i < count; i++)
        if (int order = ApplySortComparator(a->tts_values[i], a->tts_isnull[i], b->tts_values[i],
                                            b->tts_isnull[i], &keys_[i]))
            return order;
    return 0;
}

} // namespace scd2::pg
