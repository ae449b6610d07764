#include "admin/call.h"

#include "table/lock.h"

namespace scd2::admin {

void check_given(const pg::Arguments &arguments, int position, const char *name) {
    if (!arguments.value(position))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be NULL", name));
}

table::History open_target(const pg::Arguments &arguments, AclMode rights,
                           const table::LayoutOptions &options) {
    check_given(arguments, 0, "target");
    Oid relid = DatumGetObjectId(arguments.value(0).value_or(0));
    table::lock_for_writing(relid, rights);
    table::History history = table::History::describe(relid, options);
    // No snapshot here keeps a worker's rows in their places, so nobody else may move them.
    if (history.distribution && rights != ACL_NO_RIGHTS)
        pg::run(psprintf("LOCK TABLE %s IN EXCLUSIVE MODE", history.sql));
    return history;
}

void check_adopted(const table::History &history) {
    if (!history.adopted)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the layout of %s is not known", history.sql), errdetail("scd2 has never written it."),
                errhint("Take it over with scd2_snapshot() first."));
}

LoggedCall::LoggedCall(const char *action, table::History &history, FunctionCallInfo call, bool dry_run)
    : history_(history), dry_run_(dry_run) {
    run.action = action;
    run.arguments = table::arguments_of(call);
    if (history.adopted)
        memory = table::recall(history, !dry_run);
    else
        history.layout.id = table::new_layout_id();
}

int64 LoggedCall::finish(int64 changed, int64 removed) {
    run.counts.updated = changed;
    run.counts.deleted = removed;
    memory.bookmark = nullptr;
    return dry_run_ ? 0 : table::record(history_, run, memory);
}

ResultRows::ResultRows(FunctionCallInfo call) : set_(reinterpret_cast<ReturnSetInfo *>(call->resultinfo)) {
    InitMaterializedSRF(call, 0);
    row_ = pg::make_virtual_slot(set_->setDesc);
}

void ResultRows::add(std::initializer_list<NullableDatum> values) {
    int column = 0;
    for (NullableDatum value : values)
        pg::set(row_, column++, value);
    tuplestore_puttupleslot(set_->setResult, row_);
}

} // namespace scd2::admin
