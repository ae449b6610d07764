// pg_logical_slot_peek_binary_changes() would store all messages before the first is read, could not start
// past the slot's own position, and would need a second pass to move the slot.
#include "capture/decoding.h"

#include "capture/slot.h"
#include "pg/compat.h"
#include "pg/progress.h"
#include "pg/settings.h"

extern "C" {
#include "access/xact.h"
#include "access/xlogutils.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "replication/decode.h"
#include "storage/sinval.h"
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
    // Only a subtransaction's first record names its top-level transaction.
    std::array<std::pair<TransactionId, TransactionId>, 1024> recent_subtransactions{};

    auto &entry_for(TransactionId id) { return recent_subtransactions[id % recent_subtransactions.size()]; }

    static Decoder &of(const LogicalDecodingContext *context) {
        return *static_cast<Decoder *>(context->output_writer_private);
    }
};

bool is_of_kind(const XLogReaderState *record, int kind) {
    return XLogRecGetRmid(record) == RM_XACT_ID && (XLogRecGetInfo(record) & XLOG_XACT_OPMASK) == kind;
}

bool is_commit(const XLogReaderState *record) {
    return is_of_kind(record, XLOG_XACT_COMMIT) || is_of_kind(record, XLOG_XACT_COMMIT_PREPARED);
}

// At this wal_level, a change of the catalogs says so at the end of its command, and again at its commit.
bool invalidates(const XLogReaderState *record) {
    if (!is_commit(record))
        return is_of_kind(record, XLOG_XACT_INVALIDATIONS);
    xl_xact_parsed_commit commit;
    ParseCommitRecord(XLogRecGetInfo(record), reinterpret_cast<xl_xact_commit *>(XLogRecGetData(record)),
                      &commit);
    return commit.nmsgs > 0;
}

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

// The server asks this of each change before it copies and keeps it, and of each commit.
bool is_unwanted(LogicalDecodingContext *context, RepOriginId) {
    Decoder &decoder = Decoder::of(context);
    const XLogReaderState *record = context->reader;
    if ((XLogRecGetRmid(record) != RM_HEAP_ID && XLogRecGetRmid(record) != RM_HEAP2_ID) ||
        !XLogRecHasBlockRef(record, 0))
        return false;
    const auto [id, top] = decoder.entry_for(XLogRecGetXid(record));
    return !decoder.listener->wants(pg::file_number(record),
                                    id == XLogRecGetXid(record) ? top : InvalidTransactionId,
                                    record->ReadRecPtr);
}

// Decoding reads the catalogs of other times through the session's caches, so those must be emptied before
// and after. Filling them again takes longer than a small run, and is needless if the catalogs have not
// changed.
bool catalogs_may_have_changed(XLogReaderState *reader, XLogRecPtr until) {
    constexpr XLogRecPtr worth_reading = 8 * 1024 * 1024;
    const XLogRecPtr from = MyReplicationSlot->data.restart_lsn;
    if (until - from > worth_reading)
        return true;
    char *problem = nullptr;
    for (XLogBeginRead(reader, from); reader->EndRecPtr < until;)
        if (!XLogReadRecord(reader, &problem) || invalidates(reader))
            return true;
    return false;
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
        if (TransactionIdIsValid(XLogRecGetTopXid(reader)))
            Decoder::of(context).entry_for(XLogRecGetXid(reader)) = {XLogRecGetXid(reader),
                                                                     XLogRecGetTopXid(reader)};
        if (pass.listener && is_commit(reader))
            pass.listener->local_commit_time =
                reinterpret_cast<xl_xact_commit *>(XLogRecGetData(reader))->xact_time;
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
    LogicalDecodingContext *context =
        CreateDecodingContext(std::max(pass.from, MyReplicationSlot->data.confirmed_flush),
                              pass.listener ? options_for(pass.publication) : NIL, !pass.listener, &local,
                              begin_message, end_message, nullptr);
    Decoder decoder{pass.listener, context->callbacks.change_cb};
    context->output_writer_private = &decoder;
    if (pass.listener) {
        context->callbacks.filter_by_origin_cb = is_unwanted;
        context->callbacks.change_cb = on_change;
    }

    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    PG_TRY();
    {
        auto has_heard_of_changes = [&] { return SharedInvalidMessageCounter != pass.invalidations; };
        const bool differ = catalogs_may_have_changed(context->reader, pass.until) || has_heard_of_changes();
        if (differ)
            InvalidateSystemCaches();
        read_records(context, pass);
        CurrentResourceOwner = owner;
        if (differ || has_heard_of_changes())
            InvalidateSystemCaches();
    }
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
    FreeDecodingContext(context);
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
