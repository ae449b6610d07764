#include "lookup/replan.h"

#include "table/extension.h"
#include "table/history.h"
#include "table/row_type.h"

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

bool changes_columns(const AlterTableStmt *statement) {
    ListCell *cell;
    foreach (cell, statement->cmds)
        if (AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;
            type == AT_AddColumn || type == AT_AlterColumnType || type == AT_DropColumn)
            return true;
    return false;
}

// The tables whose names or columns the statement changes.
pg::Vec<RangeVar *> tables_changed_by(Node *statement) {
    pg::Vec<RangeVar *> tables;
    if (IsA(statement, RenameStmt))
        tables.push(castNode(RenameStmt, statement)->relation);
    else if (IsA(statement, AlterObjectSchemaStmt))
        tables.push(castNode(AlterObjectSchemaStmt, statement)->relation);
    else if (IsA(statement, AlterTableStmt) && changes_columns(castNode(AlterTableStmt, statement)))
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
    if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("scd2_before_ddl() must be called as an event trigger"));
    Node *statement = reinterpret_cast<EventTriggerData *>(fcinfo->context)->parsetree;
    if (std::ranges::none_of(tables_changed_by(statement), names_history_table))
        PG_RETURN_VOID();
    replan_lookups_everywhere();
    if (IsA(statement, AlterTableStmt))
        // The server is about to take this lock, after the same check of ownership.
        table::release_row_type(
            AlterTableLookupRelation(castNode(AlterTableStmt, statement), AccessExclusiveLock));
    PG_RETURN_VOID();
}

} // namespace scd2::lookup
