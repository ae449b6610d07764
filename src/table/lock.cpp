#include "table/lock.h"

#include "pg/compat.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "table/cluster.h"

extern "C" {
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "rewrite/rowsecurity.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/rls.h"
#include "utils/syscache.h"
}

namespace scd2::table {
namespace {

struct TableName {
    Oid schema;
    NameData name;

    bool operator==(const TableName &other) const {
        return schema == other.schema && pg::same(NameStr(name), NameStr(other.name));
    }
};

std::optional<TableName> name_of(Oid relid) {
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
    if (!row)
        return std::nullopt;
    auto *table = reinterpret_cast<Form_pg_class>(GETSTRUCT(row));
    const TableName name{table->relnamespace, table->relname};
    ReleaseSysCache(row);
    return name;
}

// A right on some column is enough here; the statements that follow check each column.
void check_rights(Oid relid, AclMode rights) {
    for (AclMode right : {ACL_SELECT, ACL_INSERT, ACL_UPDATE, ACL_DELETE})
        if ((rights & right) && pg_class_aclcheck(relid, GetUserId(), right) != ACLCHECK_OK &&
            pg_attribute_aclcheck_all(relid, GetUserId(), right, ACLMASK_ANY) != ACLCHECK_OK)
            aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(get_rel_relkind(relid)),
                           get_rel_name(relid));
}

bool applies_to_caller(const RowSecurityPolicy *policy, char command) {
    if (policy->polcmd != '*' && policy->polcmd != command)
        return false;
    std::span roles(reinterpret_cast<const Oid *>(ARR_DATA_PTR(policy->roles)), ARR_DIMS(policy->roles)[0]);
    return std::ranges::any_of(
        roles, [](Oid role) { return role == ACL_ID_PUBLIC || has_privs_of_role(GetUserId(), role); });
}

bool is_constant_true(Expr *condition) {
    return IsA(condition, Const) && !castNode(Const, condition)->constisnull &&
           DatumGetBool(castNode(Const, condition)->constvalue);
}

bool policies_show_everything(Relation relation, char command) {
    bool permitted = false;
    ListCell *cell;
    foreach (cell, relation->rd_rsdesc ? relation->rd_rsdesc->policies : NIL) {
        auto *policy = static_cast<RowSecurityPolicy *>(lfirst(cell));
        if (!policy->qual || !applies_to_caller(policy, command))
            continue;
        if (is_constant_true(policy->qual))
            permitted |= policy->permissive;
        else if (!policy->permissive)
            return false;
    }
    return permitted;
}

bool reaches_all_rows(Oid relid, char command) {
    if (check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED)
        return true;
    Relation relation = try_relation_open(relid, AccessShareLock);
    if (!relation)
        return false;
    bool everything = policies_show_everything(relation, command);
    relation_close(relation, AccessShareLock);
    return everything;
}

void check_reaches_all_rows(Oid relid, char command) {
    if (!reaches_all_rows(relid, command))
        ereport(
            ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("row-level security may hide part of %s from this role", pg::relation_sql(relid)),
            errdetail("A hidden version would be taken for a missing one."),
            errhint(
                "Use a role that bypasses row-level security, or give this one a policy with USING (true)."));
}

// The server would complain of whichever lock or internal statement came first.
void check_may_write() {
    if (XactReadOnly)
        ereport(
            ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
            errmsg("cannot change a history table in a read-only transaction"),
            errhint("Make the call in a read-write transaction on the primary, or preview it with dry_run."));
}

LOCKMODE mode_for(AclMode rights) {
    return rights == ACL_NO_RIGHTS ? AccessShareLock : RowExclusiveLock;
}

void lock(Oid relid, AclMode rights) {
    check_rights(relid, rights | ACL_SELECT);
    if (rights == ACL_NO_RIGHTS)
        return LockRelationOid(relid, mode_for(rights));
    check_may_write();
    // Whoever holds one of the two locks may come to want the other, so neither is kept during a wait.
    const char *run_lock = run_lock_of(relid);
    for (;;) {
        pg::lock_name(run_lock);
        if (ConditionalLockRelationOid(relid, mode_for(rights)))
            return;
        pg::unlock_name(run_lock);
        LockRelationOid(relid, mode_for(rights));
        if (pg::try_lock_name(run_lock))
            return;
        UnlockRelationOid(relid, mode_for(rights));
    }
}

void unlock(Oid relid, AclMode rights) {
    UnlockRelationOid(relid, mode_for(rights));
    if (rights != ACL_NO_RIGHTS)
        pg::unlock_name(run_lock_of(relid));
}

void lock_by_id(Oid relid, AclMode rights) {
    const std::optional<TableName> before = name_of(relid);
    if (!before)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", relid));
    lock(relid, rights);
    if (name_of(relid) != before)
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
            errmsg("table \"%s\" was dropped or renamed after this statement began", NameStr(before->name)),
            errhint("Retry the transaction."));
}

void lock_partitions_and_check(Oid relid, AclMode rights) {
    ListCell *cell;
    foreach (cell, find_all_inheritors(relid, mode_for(rights), nullptr))
        pg::check_snapshot_covers(lfirst_oid(cell));
    if (rights == ACL_NO_RIGHTS)
        return;
    if (rights & ACL_UPDATE)
        check_reaches_all_rows(relid, ACL_UPDATE_CHR);
    if (rights & ACL_DELETE)
        check_reaches_all_rows(relid, ACL_DELETE_CHR);
    cluster().check_ready_to_write(relid);
}

} // namespace

const char *run_lock_of(Oid relid) {
    return psprintf("table %u", relid);
}

const char *creation_lock_of(const char *schema, const char *table) {
    return table ? psprintf("name %s", quote_qualified_identifier(schema, table))
                 : psprintf("schema %s", schema);
}

void lock_for_reading(Oid relid) {
    lock_by_id(relid, ACL_NO_RIGHTS);
}

void lock_for_writing(Oid relid, AclMode rights) {
    lock_by_id(relid, rights);
    lock_partitions_and_check(relid, rights);
}

Oid lock_by_name(RangeVar *name, AclMode rights) {
    auto look_up = [&] { return RangeVarGetRelid(name, NoLock, true); };
    // While we wait for a lock, the name may come to mean another table or none. That lock is then given up:
    // one run would hold the name and want the table, and another the reverse.
    for (;;) {
        CHECK_FOR_INTERRUPTS();
        if (Oid relid = look_up(); OidIsValid(relid)) {
            if (!name_of(relid))
                continue;
            lock(relid, rights);
            if (look_up() == relid) {
                lock_partitions_and_check(relid, rights);
                return relid;
            }
            unlock(relid, rights);
            continue;
        }
        char *schema = name->schemaname ? name->schemaname
                                        : get_namespace_name_or_temp(RangeVarGetCreationNamespace(name));
        if (rights != ACL_NO_RIGHTS)
            check_may_write();
        const bool reserves = rights != ACL_NO_RIGHTS && !pg::same(schema, "pg_temp");
        const char *name_lock = creation_lock_of(schema, name->relname);
        if (reserves)
            pg::lock_name(name_lock);
        if (!OidIsValid(look_up())) {
            name->schemaname = schema;
            return InvalidOid;
        }
        if (reserves)
            pg::unlock_name(name_lock);
    }
}

std::optional<bool> may_read_all(Oid relid) {
    bool missing = false;
    AclResult rights = pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT, &missing);
    if (missing)
        return std::nullopt;
    return (rights == ACLCHECK_OK ||
            pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) == ACLCHECK_OK) &&
           pg::may_use_schema(get_rel_namespace(relid)) && reaches_all_rows(relid, ACL_SELECT_CHR);
}

void check_sees_all_rows(Oid relid) {
    check_reaches_all_rows(relid, ACL_SELECT_CHR);
}

} // namespace scd2::table
