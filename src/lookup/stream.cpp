#include "lookup/stream.h"

namespace scd2::lookup {
namespace {

constexpr int output_kilobytes = 1024;

TupleDesc result_columns(FunctionCallInfo call) {
    TupleDesc columns;
    if (get_call_result_type(call, nullptr, &columns) != TYPEFUNC_COMPOSITE)
        elog(ERROR, "return type must be a row type");
    return BlessTupleDesc(columns);
}

struct Stream {
    ResultStream output;
    Producer *producer = nullptr;
    bool done = false;

    explicit Stream(FunctionCallInfo call) : output(call) {}

    static void close(Datum self) {
        auto *stream = reinterpret_cast<Stream *>(DatumGetPointer(self));
        stream->producer->close();
        stream->output.close();
    }
};

} // namespace

ResultStream::ResultStream(FunctionCallInfo call)
    : columns_(result_columns(call)),
      // Its first block is kept, and holds a usual batch.
      memory_(AllocSetContextCreate(CurrentMemoryContext, "scd2 output", 256 * 1024, 256 * 1024, 256 * 1024)),
      overflow_(tuplestore_begin_heap(false, false, work_mem)),
      overflow_row_(MakeSingleTupleTableSlot(columns_, &TTSOpsMinimalTuple)) {}

void ResultStream::put(Datum *values, bool *nulls) {
    if (bytes_ > output_kilobytes * size_t{1024})
        return tuplestore_putvalues(overflow_, columns_, values, nulls);
    MemoryContext outer = MemoryContextSwitchTo(memory_);
    HeapTuple row = heap_form_tuple(columns_, values, nulls);
    rows_ = lappend(rows_, row);
    bytes_ += row->t_len;
    MemoryContextSwitchTo(outer);
}

std::optional<Datum> ResultStream::take() {
    if (taken_ < list_length(rows_))
        return HeapTupleGetDatum(static_cast<HeapTuple>(list_nth(rows_, taken_++)));

    // A row read from disk belongs to the slot, so it must outlive the caller's context.
    MemoryContext outer = MemoryContextSwitchTo(overflow_row_->tts_mcxt);
    bool found = tuplestore_gettupleslot(overflow_, true, false, overflow_row_);
    MemoryContextSwitchTo(outer);
    if (found)
        return ExecFetchSlotHeapTupleDatum(overflow_row_);

    tuplestore_clear(overflow_);
    MemoryContextReset(memory_);
    rows_ = NIL;
    taken_ = 0;
    bytes_ = 0;
    return std::nullopt;
}

void ResultStream::close() {
    tuplestore_end(overflow_);
    for (Relation table : tables_)
        relation_close(table, NoLock);
}

Datum stream_rows(FunctionCallInfo fcinfo, pg::Callback<Producer *(ResultStream &)> start) {
    auto caller = [&] { return castNode(ReturnSetInfo, fcinfo->resultinfo)->econtext; };
    if (SRF_IS_FIRSTCALL()) {
        FuncCallContext *call = SRF_FIRSTCALL_INIT();
        MemoryContext outer = MemoryContextSwitchTo(call->multi_call_memory_ctx);
        auto *stream = pg::make<Stream>(fcinfo);
        stream->producer = start(stream->output);
        call->user_fctx = stream;
        MemoryContextSwitchTo(outer);
        RegisterExprContextCallback(caller(), Stream::close, PointerGetDatum(stream));
    }

    FuncCallContext *call = SRF_PERCALL_SETUP();
    auto *stream = static_cast<Stream *>(call->user_fctx);
    for (;; stream->done = !stream->producer->advance()) {
        CHECK_FOR_INTERRUPTS();
        if (std::optional<Datum> row = stream->output.take())
            SRF_RETURN_NEXT(call, *row);
        if (stream->done)
            break;
    }
    UnregisterExprContextCallback(caller(), Stream::close, PointerGetDatum(stream));
    Stream::close(PointerGetDatum(stream));
    SRF_RETURN_DONE(call);
}

} // namespace scd2::lookup
