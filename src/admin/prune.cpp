// scd2_prune().
#include "admin/call.h"
#include "pg/transaction.h"
#include "table/cluster.h"
#include "table/lock.h"

namespace scd2::admin {
namespace {

void note_ids(const table::History &history, const char *versions, runlog::UndoRecord &journal) {
    pg::with_new_snapshot([&] {
        pg::Select(psprintf("SELECT %s %s", history.meta_sql(table::Meta::scd_id), versions))
            .stream([&](TupleTableSlot *row) {
                slot_getallattrs(row);
                journal.add_id(pg::get(row, 0), true);
            });
    });
}

void prune(Call &call) {
    const char *text = call.arguments.required("before");
    table::History history = call.open_target(ACL_DELETE);
    check_adopted(history);
    table::check_sees_all_rows(history.relid);
    LoggedCall logged("prune", history, call);

    const Timestamp before = history.scale.parse(text, "before");
    const char *ended =
        pg::fill("FROM {table} WHERE {valid_to} OPERATOR(pg_catalog.<=) {before} AND NOT {open}",
                 {{"table", history.sql},
                  {"valid_to", history.meta_sql(table::Meta::valid_to)},
                  {"before", history.scale.sql(before)},
                  {"open", history.is_open_sql()}});
    int64 removed = 0;
    table::cluster().portably(history, [&] {
        if (!call.dry_run)
            note_ids(history, ended, logged.journal(history.key()));
        removed = call.dry_run
                      ? pg::run(psprintf("SELECT pg_catalog.count(*) %s", ended)).number(0, 0).value_or(0)
                      : pg::run(psprintf("DELETE %s", ended)).count;
    });
    if (!call.dry_run) {
        // Nothing has ended after now, so later times are not pruned.
        runlog::Memory &memory = logged.memory;
        memory.pruned_until = std::max<std::optional<Timestamp>>(
            memory.pruned_until, std::min(before, history.scale.from_instant(GetCurrentTimestamp())));
        memory.events.forgotten_until =
            std::max(memory.events.forgotten_until, runlog::prune_kept(history, *memory.pruned_until));
    }
    logged.finish(0, removed);
    call.value = Int64GetDatum(removed);
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_prune) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::prune);
}
