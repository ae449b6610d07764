// pg_logical_slot_peek_binary_changes() would store all messages before the first is read, could not start past
// the slot's own position, and would need a second pass to move the slot.
#include "capture/decoding.h"

#include "capture/slot.h"
#include "pg/progress.h"
#include "pg/settings.h"

extern "C" {
#include "access/xact.h"
#include "access/xlogutils.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "replication/decode.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/resowner.h"
}

namespace scd2::capture {
namespace {

struct Decoder {
    Listener *listener;
    LogicalDecodeChangeCB publish;
    pg::Scratch scratch;

    static Decoder &of(const LogicalDecodingContext *context) {
        return *static_cast<Decoder *>(context->output_writer_private);
    }
};

void begin_message(LogicalDecodingContext *context, XLogRecPtr, TransactionId, bool) {
    resetStringInfo(context->out);
}

void end_message(LogicalDecodingContext *context, XLogRecPtr, TransactionId, bool) {
    const Decoder &decoder = Decoder::of(context);
    StringInfoData message = *context->out;
    decoder.scratch.use([&] { decoder.listener->hear(message); });
}

void on_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation table,
               ReorderBufferChange *change) {
    const Decoder &decoder = Decoder::of(context);
    decoder.listener->notice(*transaction, RelationGetRelid(table), *change);
    decoder.publish(context, transaction, table, change);
}

List *options_for(const char *publication) {
    auto option = [](const char *name, const char *value) {
        return makeDefElem(pstrdup(name), reinterpret_cast<Node *>(makeString(pstrdup(value))), -1);
    };
    return lappend(lappend(NIL, option("proto_version", "1")),
                   option("publication_names", quote_identifier(publication)));
}

void read_records(LogicalDecodingContext *context, const Pass &pass) {
    XLogReaderState *reader = context->reader;
    pg::Progress progress(pass.slot);
    progress.begin("reading the log");
    for (XLogBeginRead(reader, MyReplicationSlot->data.restart_lsn); reader->EndRecPtr < pass.until;) {
        progress.count_row();
        char *problem = nullptr;
        if (!XLogReadRecord(reader, &problem))
            ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                    errmsg("could not read the log: %s", problem ? problem : "it ends early"));
        const int kind = XLogRecGetInfo(reader) & XLOG_XACT_OPMASK;
        if (pass.listener && XLogRecGetRmid(reader) == RM_XACT_ID &&
            (kind == XLOG_XACT_COMMIT || kind == XLOG_XACT_COMMIT_PREPARED))
            pass.listener->local_commit_time = reinterpret_cast<xl_xact_commit *>(XLogRecGetData(reader))->xact_time;
        LogicalDecodingProcessRecord(context, reader);
    }
}

void decode_acquired(const Pass &pass) {
    if (pass.listener && MyReplicationSlot->data.confirmed_flush > pass.from)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("something else has read from slot \"%s\"", pass.slot));
    // As the pass goes by, the slot then gives up the log before this point.
    if (pass.release_before > MyReplicationSlot->data.confirmed_flush) {
        LogicalConfirmReceivedLocation(pass.release_before);
        ReplicationSlotMarkDirty();
    }
    XLogReaderRoutine local{read_local_xlog_page, wal_segment_open, wal_segment_close};
    LogicalDecodingContext *context = CreateDecodingContext(
        std::max(pass.from, MyReplicationSlot->data.confirmed_flush), pass.listener ? options_for(pass.publication) : NIL,
        !pass.listener, &local, begin_message, end_message, nullptr);
    Decoder decoder{pass.listener, std::exchange(context->callbacks.change_cb, on_change)};
    context->output_writer_private = &decoder;

    // Decoding reads the catalogs of other times, through the same caches.
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    InvalidateSystemCaches();
    PG_TRY();
    { read_records(context, pass); }
    PG_CATCH();
    {
        // Freeing the context is all that closes the log's file.
        if (context->reader->seg.ws_file >= 0)
            wal_segment_close(context->reader);
        InvalidateSystemCaches();
        PG_RE_THROW();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;
    FreeDecodingContext(context);
    InvalidateSystemCaches();
}

} // namespace

void decode(const Pass &pass) {
    CheckLogicalDecodingRequirements();
    with_log_settings([&] {
        // pgoutput writes text for the client.
        pg::set_for_now("client_encoding", GetDatabaseEncodingName());
        pg::set_for_now("logical_decoding_work_mem",
                        psprintf("%d", std::clamp(maintenance_work_mem / 2, 64, logical_decoding_work_mem)));
        with_slot(pass.slot, [&] { decode_acquired(pass); });
    });
}

void with_log_settings(pg::Callback<void()> body) {
    pg::with_fixed_settings([&] {
        pg::set_for_now("array_nulls", "on");
        pg::set_for_now("xmloption", "content");
        body();
    });
}

} // namespace scd2::capture
