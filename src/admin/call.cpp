#include "admin/call.h"

#include "table/extension.h"
#include "table/lock.h"

extern "C" {
#include "utils/acl.h"
}

namespace scd2::admin {

Datum Call::run(FunctionCallInfo fcinfo, void (*body)(Call &)) {
    table::Extension::current();
    const auto arguments = pg::NamedArguments::of(fcinfo);
    arguments.required("target");
    Call call{PG_GETARG_OID(0), arguments, arguments.flag("dry_run"),
              fcinfo->flinfo->fn_retset ? pg::make<pg::ResultRows>(fcinfo) : nullptr};
    pg::with_spi([&] { body(call); });
    return call.value;
}

table::History Call::open_target(AclMode rights, const table::LayoutOptions &options) const {
    if (dry_run)
        rights = ACL_NO_RIGHTS;
    table::lock_for_writing(target, rights);
    table::History history = table::History::describe(target, options);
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

void check_may_read_all(const table::History &history) {
    table::check_sees_all_rows(history.relid);
    if (table::may_read_all(history.relid) != true)
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(history.relid));
}

const char *describe(const table::History &history, const Period &period) {
    return psprintf("[%s, %s)", period.dated ? history.scale.text(period.start) : "NULL",
                    period.open ? "open" : history.scale.text(period.end));
}

LoggedCall::LoggedCall(const char *action, table::History &history, const Call &call)
    : run{action, call.arguments.json}, history_(history), dry_run_(call.dry_run) {
    if (history.adopted)
        memory = runlog::recall(history, !dry_run_);
    else
        history.layout.id = table::new_layout_id();
}

runlog::UndoRecord &LoggedCall::journal(const table::Key &key) {
    if (!run.undo) {
        run.undo = pg::make<runlog::UndoRecord>(history_, *pg::make<table::Key>(key), std::nullopt);
        run.undo->can_be_undone = false;
    }
    return *run.undo;
}

int64 LoggedCall::finish(int64 changed, int64 removed) {
    run.counts.updated = changed;
    run.counts.deleted = removed;
    memory.bookmark = nullptr;
    memory.events.had_rows = false;
    return dry_run_ ? 0 : runlog::record(history_, run, memory);
}

} // namespace scd2::admin
