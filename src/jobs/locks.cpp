#include "jobs/locks.h"

#include "pg/compat.h"
#include "table/lock.h"

extern "C" {
#include "access/relation.h"
#include "access/twophase.h"
#include "catalog/namespace.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/acl.h"
#include "utils/rls.h"
}

namespace scd2::jobs {
namespace {

// What reading and writing take. Anything stronger means a change that must stay hidden until the commit.
constexpr std::array passing_modes{AccessShareLock, RowExclusiveLock};

bool lock_family(Turn &turn, Oid relid, LOCKMODE mode, const char *target) {
    // The parent goes first, since its lock keeps the partitions from being dropped.
    return turn.take({.relid = relid, .mode = mode}, target) &&
           std::ranges::all_of(family_of(relid), [&](Oid part) {
               return part == relid || turn.take({.relid = part, .mode = mode}, target);
           });
}

// Without the rights for its lock, the table is left for its run to refuse.
LOCKMODE history_mode(Oid relid, Access access) {
    bool missing = false;
    const bool writes = pg_class_aclcheck_ext(relid, GetUserId(), ACL_UPDATE, &missing) == ACLCHECK_OK ||
                        pg_attribute_aclcheck_all(relid, GetUserId(), ACL_UPDATE, ACLMASK_ANY) == ACLCHECK_OK;
    if (access == Access::read || !writes)
        return AccessShareLock;
    return access == Access::alter && pg::owns_relation(relid) ? AccessExclusiveLock : RowExclusiveLock;
}

bool lock_history(Turn &turn, const TrackedTable &table, Access access) {
    if (OidIsValid(table.history)) {
        const LOCKMODE mode = history_mode(table.history, access);
        return (mode == AccessShareLock || turn.take({table::run_lock_of(table.history)}, table.target)) &&
               lock_family(turn, table.history, mode, table.target);
    }
    const RangeVar *name = parts_of(table.target);
    return access == Access::read ||
           (turn.take({table::creation_lock_of(name->schemaname, name->relname)}, table.target) &&
            (OidIsValid(get_namespace_oid(name->schemaname, true)) ||
             turn.take({table::creation_lock_of(name->schemaname)}, table.target)));
}

// Its indexes and its TOAST table. The table must be locked.
pg::Vec<Oid> parts_of_table(Oid relid) {
    pg::Vec<Oid> parts;
    Relation relation = try_relation_open(relid, AccessShareLock);
    if (!relation)
        return parts;
    ListCell *cell;
    foreach (cell, RelationGetIndexList(relation))
        parts.push(lfirst_oid(cell));
    if (OidIsValid(relation->rd_rel->reltoastrelid))
        parts.push(relation->rd_rel->reltoastrelid);
    relation_close(relation, AccessShareLock);
    return parts;
}

LOCKTAG tag_of(Oid relid) {
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
    return tag;
}

void release_all(Oid relid, LOCKMODE mode) {
    const LOCKTAG tag = tag_of(relid);
    while (pg::holds_lock(tag, mode) && LockRelease(&tag, mode, false)) {
    }
}

} // namespace

bool lock_tables(Turn &turn, const TrackedTable &table, Access access) {
    if (OidIsValid(table.source)) {
        if (!lock_family(turn, table.source, AccessShareLock, table.target))
            return false;
        const Oid named = relation_named(table.source_name);
        if (OidIsValid(named) ? named != table.source : !name_of(table.source))
            return false;
    }
    return lock_history(turn, table, access) && relation_named(table.target) == table.history;
}

bool may_read_more(const TrackedTable &table) {
    const char kind = get_rel_relkind(table.source);
    return (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
           check_enable_rls(table.source, InvalidOid, true) == RLS_ENABLED ||
           std::ranges::any_of(
               std::array{"updated_at", "order_by", "first_valid_from", "deleted_when", "delete_scope"},
               [&](const char *option) { return table.definition->options.text(option); });
}

bool PassingLocks::take(Turn &turn, const TrackedTable &table) {
    for (Oid whole : {table.source, table.history})
        for (Oid relid : family_of(whole))
            for (Oid part : parts_of_table(relid)) {
                // What the transaction held before is not this subtransaction's to release.
                if (std::ranges::none_of(passing_modes,
                                         [&](LOCKMODE mode) { return pg::holds_lock(tag_of(part), mode); }))
                    relations_.push(part);
                if (!turn.take({.relid = part, .mode = AccessShareLock}, table.target))
                    return false;
            }
    return true;
}

// The tables' own locks keep these from being dropped, and no one else sees a new table.
void PassingLocks::release(Oid created) {
    for (Oid relid : relations_)
        for (LOCKMODE mode : passing_modes)
            release_all(relid, mode);
    pg::Vec<Oid> parts = OidIsValid(created) ? parts_of_table(created) : pg::Vec<Oid>();
    for (int i = 0; i < parts.size(); i++) {
        if (get_rel_relkind(parts[i]) == RELKIND_TOASTVALUE)
            parts.append(parts_of_table(parts[i]));
        for (LOCKMODE mode = AccessShareLock; mode <= AccessExclusiveLock; mode++)
            release_all(parts[i], mode);
    }
}

void check_room_for_locks(const pg::Vec<TrackedTable *> &tables, const char *job) {
    int64 needed = 0;
    // A new table's row type and layout are locked too.
    for (const TrackedTable *table : tables)
        needed += std::max(1, family_of(table->source).size()) + 1 +
                  (OidIsValid(table->history) ? family_of(table->history).size() : 3);
    const int64 sessions = MaxBackends + max_prepared_xacts;
    if (2 * needed > sessions * max_locks_per_xact)
        ereport(
            ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
            errmsg("job \"%s\" needs %lld locks, over half of the server's %lld", job,
                   static_cast<long long>(needed), static_cast<long long>(sessions * max_locks_per_xact)),
            errdetail("The application could run out of them."),
            errhint("Split the job, or set max_locks_per_transaction to %lld or more and restart the server.",
                    static_cast<long long>((2 * needed + sessions - 1) / sessions)));
}

} // namespace scd2::jobs
