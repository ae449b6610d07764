// Foreign tables, whose rows can be older than the run.
//
// postgres_fdw takes a remote snapshot when a transaction first plans or reads one, and keeps it to the end,
// at every isolation level and through ROLLBACK TO. Rows older than another run's would revert that run.
#include "snapshot/queries.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_foreign_server.h"
#include "storage/lock.h"
#include "utils/resowner.h"
#include "utils/syscache.h"
}

namespace scd2::snapshot {
namespace {

bool has_foreign_servers() {
    Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, nullptr, 0, nullptr);
    bool found = systable_getnext(scan) != nullptr;
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return found;
}

// A wrapper does not tell whether it has a remote transaction, but whatever began one has left a lock.
bool has_locked_foreign_table() {
    const LockData *all = GetLockStatusData();
    return std::ranges::any_of(std::span(all->locks, all->nelements), [](const LockInstanceData &lock) {
        if (lock.pid != MyProcPid || lock.locktag.locktag_type != LOCKTAG_RELATION)
            return false;
        char kind = get_rel_relkind(lock.locktag.locktag_field2);
        return kind == RELKIND_FOREIGN_TABLE || kind == '\0'; // or dropped since
    });
}

// One that was rolled back took its locks along. They are numbered from 1, like the levels of nesting.
bool has_ended_subtransaction() {
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    BeginInternalSubTransaction(nullptr);
    bool ended = std::cmp_not_equal(GetCurrentSubTransactionId(), GetCurrentTransactionNestLevel());
    ReleaseCurrentSubTransaction();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    return ended;
}

bool may_read_foreign_table(const pg::Select &query) {
    const PlannedStmt *plan = query.plan();
    ListCell *cell;
    foreach (cell, plan->relationOids)
        if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
            return true;
    // These name the functions that are not built in, which may read anything.
    foreach (cell, plan->invalItems)
        if (lfirst_node(PlanInvalItem, cell)->cacheId == PROCOID)
            return true;
    return false;
}

} // namespace

std::optional<TimestampTz> earliest_remote_snapshot(const Options &options) {
    static TimestampTz had_none_at = DT_NOBEGIN;
    if (options.dry_run || !has_foreign_servers())
        return std::nullopt;
    if (has_locked_foreign_table() || has_ended_subtransaction())
        return std::max(GetCurrentTransactionStartTimestamp(), had_none_at);
    had_none_at = GetCurrentTimestamp();
    return std::nullopt;
}

void check_remote_snapshot(std::optional<TimestampTz> earliest, const Plan &plan, const Queries &queries) {
    if (earliest &&
        (may_read_foreign_table(queries.source) || (queries.open && may_read_foreign_table(*queries.open))) &&
        runlog::another_has_run_since(*earliest, plan.history()))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("another run on %s may have seen newer foreign rows than this transaction can",
                       plan.history().sql),
                errdetail("A transaction sees a foreign server as it was when it first used it."),
                errhint("Retry the transaction."));
}

} // namespace scd2::snapshot
