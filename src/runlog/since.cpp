#include "runlog/since.h"

#include "runlog/access.h"
#include "runlog/undo_record.h"

namespace scd2::runlog {
namespace {

void check_answerable(const table::History &history, int64 run_id) {
    enum { found_field, expired_field, complete_field };
    // The last old call that wrote never expires. A run of 0.1.0 has no `late`, and kept no ids.
    stream_as_owner(
        psprintf(R"(
        SELECT bool_or(run_id = $2), min(run_id) > $2 AND NOT bool_or(created),
               NOT bool_or(run_id > $2 AND (finished_at < horizon OR late IS NULL) AND %s)
        FROM {schema}.scd2_run_log, (SELECT now() - $3 * interval '24 hours' AS horizon) AS h
        WHERE table_id = (SELECT table_id FROM {schema}.scd2_tables WHERE table_id = $1::uuid AND target::oid = $4))",
                 may_have_written_sql),
        {history.layout.id, run_id, int64{undo_days}, history.relid}, [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            const bool found = pg::is_true(pg::get(row, found_field));
            if (!found && !row->tts_isnull[expired_field] && !pg::is_true(pg::get(row, expired_field)))
                ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("%s has no run " INT64_FORMAT, history.sql, run_id),
                        errhint("scd2_runs lists the runs."));
            if (!found || !pg::is_true(pg::get(row, complete_field)))
                ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                        errmsg("run " INT64_FORMAT " of %s is too old to tell what has changed since", run_id,
                               history.sql),
                        errhint("Copy the table whole again."));
        });
}

} // namespace

WrittenIds WrittenIds::after(const table::History &history, int64 run_id) {
    check_answerable(history, run_id);
    MemoryContext context = CurrentMemoryContext;
    WrittenIds ids;
    stream_as_owner(
        "SELECT data FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'ids' AND run_id > $2",
        {history.layout.id, run_id}, [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            for (Unpacker in(pg::view_of(pg::get(row, 0).value)); in.has_more();)
                if (const uint8 flag = in.byte(); flag == all_ids)
                    ids.all = true;
                else
                    ids.hashes.push(flag == written_id ? in.number()
                                                       : UndoRecord::hash_id(ids.removed.push(
                                                             MemoryContextStrdup(context, in.text()))));
        });
    std::ranges::sort(ids.hashes);
    auto view = [](const char *id) { return std::string_view(id); };
    std::ranges::sort(ids.removed, {}, view);
    for (const char **end = std::unique(ids.removed.begin(), ids.removed.end(), pg::same);
         ids.removed.end() != end;)
        ids.removed.pop();
    return ids;
}

} // namespace scd2::runlog
