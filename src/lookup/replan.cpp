#include "lookup/replan.h"

#include "pg/compat.h"
#include "pg/spi.h"
#include "table/extension.h"
#include "table/history.h"
#include "table/row_type.h"
#include "table/views/upkeep.h"

extern "C" {
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "utils/catcache.h"
#include "utils/inval.h"
#include "utils/syscache.h"
}

namespace scd2::lookup {
namespace {

constexpr std::array names{"scd2_current", "scd2_as_of", "scd2_between", "scd2_diff",
                           "scd2_changes", "scd2_join",  "scd2_spells"};

// The server's caches know the functions by these. scd2_as_of has two forms.
std::array<std::optional<uint32>, names.size() + 1> hashes;
bool replanning = false;

// Visits each function's row in pg_proc. The overloads in C only raise an error.
void for_each_lookup(Oid schema, pg::Callback<void(HeapTuple)> visit) {
    for (const char *name : names) {
        CatCList *overloads = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
        for (int j = 0; j < overloads->n_members; j++) {
            HeapTuple row = &overloads->members[j]->tuple;
            auto *function = reinterpret_cast<Form_pg_proc>(GETSTRUCT(row));
            if (function->pronamespace == schema && function->prolang == SQLlanguageId &&
                OidIsValid(function->prosupport))
                visit(row);
        }
        ReleaseSysCacheList(overloads);
    }
}

// For every session and standby, once this transaction commits, and whether or not they have loaded scd2.
void replan_lookups_everywhere() {
    Relation catalog = table_open(ProcedureRelationId, AccessShareLock);
    for_each_lookup(table::Extension::installed().schema,
                    [&](HeapTuple row) { CacheInvalidateHeapTuple(catalog, row, nullptr); });
    table_close(catalog, AccessShareLock);
}

bool has_command(Node *statement, std::initializer_list<AlterTableType> types) {
    ListCell *cell;
    foreach (cell, IsA(statement, AlterTableStmt) ? castNode(AlterTableStmt, statement)->cmds : NIL)
        if (std::ranges::count(types, lfirst_node(AlterTableCmd, cell)->subtype) > 0)
            return true;
    return false;
}

bool changes_columns(Node *statement) {
    return has_command(statement, {AT_AddColumn, AT_AlterColumnType, AT_DropColumn});
}

// The tables whose names or columns the statement changes.
pg::Vec<RangeVar *> tables_changed_by(Node *statement) {
    pg::Vec<RangeVar *> tables;
    if (IsA(statement, RenameStmt))
        tables.push(castNode(RenameStmt, statement)->relation);
    else if (IsA(statement, AlterObjectSchemaStmt))
        tables.push(castNode(AlterObjectSchemaStmt, statement)->relation);
    else if (changes_columns(statement))
        tables.push(castNode(AlterTableStmt, statement)->relation);
    else if (IsA(statement, DropStmt) && castNode(DropStmt, statement)->removeType == OBJECT_TABLE) {
        ListCell *cell;
        foreach (cell, castNode(DropStmt, statement)->objects)
            tables.push(makeRangeVarFromNameList(lfirst_node(List, cell)));
    }
    return tables;
}

bool names_history_table(const RangeVar *name) {
    return name && table::is_history_table(RangeVarGetRelid(name, NoLock, true));
}

// The history table whose columns the statement changes or renames, if the caller owns it.
Oid table_with_changed_columns(Node *statement) {
    if (!changes_columns(statement) &&
        !(IsA(statement, RenameStmt) && castNode(RenameStmt, statement)->renameType == OBJECT_COLUMN))
        return InvalidOid;
    const Oid relid = RangeVarGetRelid(tables_changed_by(statement)[0], NoLock, true);
    return table::is_history_table(relid) && pg::owns_relation(relid) ? relid : InvalidOid;
}

Node *statement_of(FunctionCallInfo call) {
    if (!CALLED_AS_EVENT_TRIGGER(call))
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("%s() must be called as an event trigger", get_func_name(call->flinfo->fn_oid)));
    return reinterpret_cast<EventTriggerData *>(call->context)->parsetree;
}

} // namespace

void learn_lookups(Oid schema) {
    size_t count = 0;
    for_each_lookup(schema, [&](HeapTuple row) {
        Oid function = reinterpret_cast<Form_pg_proc>(GETSTRUCT(row))->oid;
        if (count < hashes.size())
            hashes[count++] = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(function));
    });
}

void replan_lookups() {
    replanning = true;
    PG_TRY();
    {
        for (std::optional<uint32> hash : hashes)
            if (hash)
                CallSyscacheCallbacks(PROCOID, *hash);
    }
    PG_FINALLY();
    { replanning = false; }
    PG_END_TRY();
}

bool is_replanning() {
    return replanning;
}

// An event trigger. A session learns of a lookup's table only when it plans the statement, which is too late
// for one that was prepared before the change.
SQL_FUNCTION(scd2_before_ddl) {
    Node *statement = statement_of(fcinfo);
    if (std::ranges::none_of(tables_changed_by(statement), names_history_table))
        PG_RETURN_VOID();
    replan_lookups_everywhere();
    if (Oid relid = table_with_changed_columns(statement))
        table::lock_views(relid);
    if (!IsA(statement, AlterTableStmt))
        PG_RETURN_VOID();
    // The server is about to take this lock, after the same check of ownership.
    const Oid relid = AlterTableLookupRelation(castNode(AlterTableStmt, statement), AccessExclusiveLock);
    table::release_row_type(relid);
    if (has_command(statement, {AT_AlterColumnType, AT_DropColumn}))
        pg::with_spi([&] { table::suspend_views(relid); });
    PG_RETURN_VOID();
}

// An event trigger. It serves runs, and statements by hand alike.
SQL_FUNCTION(scd2_after_ddl) {
    if (Oid relid = table_with_changed_columns(statement_of(fcinfo)))
        pg::with_spi([&] { table::resume_views(relid); });
    PG_RETURN_VOID();
}

} // namespace scd2::lookup
