#include "lookup/table.h"

#include "lookup/replan.h"
#include "pg/errors.h"
#include "table/cluster.h"
#include "table/extension.h"
#include "table/lock.h"

extern "C" {
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/syscache.h"
}

namespace scd2::lookup {
namespace {

constexpr const char *takeover_hint = "One run of scd2_snapshot() on a table that dbt wrote takes it over.";

struct Entry {
    Oid relid;
    Table *target;          // null once it is forgotten
    bool in_analyzed_query; // as a row type
};

HTAB *sources = nullptr;
uint64 invalidations = 0;

// A function further up the stack may still be using the description.
void retire(Entry *entry) {
    if (Table *target = std::exchange(entry->target, nullptr)) {
        target->is_current = false;
        MemoryContextSetParent(target->context, TopTransactionContext);
    }
}

template <class Each>
void for_each_entry(Each each) {
    HASH_SEQ_STATUS scan;
    hash_seq_init(&scan, sources);
    while (void *entry = hash_seq_search(&scan))
        each(static_cast<Entry *>(entry));
}

void forget_all() {
    if (is_replanning())
        return;
    invalidations++;
    for_each_entry(retire);
}

void forget_table(Datum, Oid relid) {
    invalidations++;
    auto remove = [](Entry *entry) {
        // The server does not know that such a query depends on the table's columns.
        if (entry->in_analyzed_query)
            replan_lookups();
        retire(entry);
        hash_search(sources, &entry->relid, HASH_REMOVE, nullptr);
    };
    if (!OidIsValid(relid))
        for_each_entry(remove);
    else if (void *entry = hash_search(sources, &relid, HASH_FIND, nullptr))
        remove(static_cast<Entry *>(entry));
}

void start_cache() {
    HASHCTL options{};
    options.keysize = sizeof(Oid);
    options.entrysize = sizeof(Entry);
    sources = hash_create("scd2 sources", 16, &options, HASH_ELEM | HASH_BLOBS);
    CacheRegisterRelcacheCallback(forget_table, 0);
    // These catalogs change when a schema is renamed, or the extension is created again.
    for (auto catalog : {NAMESPACEOID, PROCOID})
        CacheRegisterSyscacheCallback(
            catalog, [](Datum, auto, uint32) { forget_all(); }, 0);
}

table::History describe_history(Oid relid) {
    table::History history;
    pg::rewording([&] { history = table::History::describe(relid); },
                  [&](ErrorData &error) {
                      if (error.sqlerrcode == ERRCODE_WRONG_OBJECT_TYPE && strstr(error.hint, "meta_columns"))
                          error.hint =
                              psprintf("Name the table that snapshots write, not their source. Other "
                                       "names for meta columns must be in its layout. %s",
                                       takeover_hint);
                  });
    return history;
}

Table *describe(Oid relid) {
    MemoryContext context = AllocSetContextCreate(TopTransactionContext, "scd2 source", ALLOCSET_SMALL_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    auto *target = pg::make<Table>();
    target->context = context;
    target->history = describe_history(relid);
    if (target->history.adopted)
        target->stored_key = target->history.key();
    target->row_type = lookup_rowtype_tupdesc_copy(get_rel_type_id(relid), -1);
    ListCell *cell;
    foreach (cell, find_all_inheritors(relid, NoLock, nullptr))
        target->relations.push(lfirst_oid(cell));
    target->layout = table::layout_holder(relid);
    Oid schema = table::Extension::current().schema;
    learn_lookups(schema);
    target->extension = table::internal_schema;
    target->time_type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("scd2_time"),
                                        ObjectIdGetDatum(schema));
    MemoryContextSwitchTo(outer);
    return target;
}

[[noreturn]] void refuse_first_argument(const char *message, const char *table) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg_internal("%s", message),
            errdetail("The table's row type tells the server which columns the call returns."),
            errhint("Write NULL::%s without quotes, as in scd2_as_of(NULL::%s, now()).", table, table));
}

Table &find(Oid relid, bool as_row_type) {
    // Taking the lock brings in any invalidation, so it must come first.
    table::lock_for_reading(relid);
    if (!sources)
        start_cache();
    auto *entry = static_cast<Entry *>(hash_search(sources, &relid, HASH_FIND, nullptr));
    Table *target = entry ? entry->target : nullptr;
    if (!target) {
        const uint64 before = invalidations;
        target = describe(relid);
        bool known = false;
        entry = static_cast<Entry *>(hash_search(sources, &relid, HASH_ENTER, &known));
        if (!known)
            *entry = {relid, nullptr, false};
        if (invalidations == before) {
            entry->target = target;
            target->is_current = true;
            MemoryContextSetParent(target->context, CacheMemoryContext);
        }
    }
    // Statements that were prepared before this session watched the table may have missed a change to it.
    if (as_row_type && !std::exchange(entry->in_analyzed_query, true))
        replan_lookups();
    return *target;
}

} // namespace

Oid table_of(Oid type) {
    Oid relid = get_typ_typrelid(type);
    if (!OidIsValid(relid) && !SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type)))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("a lookup's table was dropped after this statement was analyzed"),
                errhint("Retry the transaction."));
    return relid;
}

Table &Table::of_table(Oid relid) {
    return find(relid, false);
}

Table &Table::of_row_type(Oid type) {
    Oid relid = table_of(type);
    if (!OidIsValid(relid))
        refuse_first_argument(psprintf("a history table is given by its row type, not by a value of type %s",
                                       format_type_be(type)),
                              "snapshots.customers");
    return find(relid, true);
}

const table::Key &Table::key() const {
    if (!stored_key)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the key of %s is not known yet", history.sql), errhint("%s", takeover_hint));
    return *stored_key;
}

pg::TimeScale Table::scale() const {
    return {history.scale.type, history.adopted ? history.scale.zone : session_timezone};
}

exec::Row Table::view(const pg::Strings &columns) const {
    return {row_type, columns.map([&](const char *name) { return SPI_fnumber(row_type, name) - 1; })};
}

pg::Cursor Table::read(const char *sql, List *trees) const {
    std::optional<pg::Cursor> cursor;
    table::cluster().portably(history, [&] { cursor.emplace(sql, trees); });
    return *cursor; // NOLINT(bugprone-unchecked-optional-access)
}

const char *Table::row_sql() const {
    // A bare t would mean a column of that name, and a shard has a row type of its own.
    const char *type = pg::type_sql(get_rel_type_id(history.relid));
    return history.distribution
               ? psprintf("CASE WHEN %s THEN ROW(t.*)::%s END", table::cluster().portable_result_sql(), type)
               : psprintf("t.*::%s", type);
}

Datum copy_row(StringInfo buffer, Datum row) {
    HeapTupleHeader header = DatumGetHeapTupleHeader(row);
    resetStringInfo(buffer);
    appendBinaryStringInfo(buffer, reinterpret_cast<char *>(header), HeapTupleHeaderGetDatumLength(header));
    return PointerGetDatum(buffer->data);
}

// A quoted name where NULL::t belongs selects an overload that takes this type. Reading it fails while the
// call is parsed, before the query can trip over the columns that the function lacks.
SQL_FUNCTION(scd2_quoted_table_in) {
    const char *name = PG_ARGISNULL(0) ? nullptr : PG_GETARG_CSTRING(0);
    refuse_first_argument(psprintf("a history table is given by its row type, not by %s",
                                   name ? "its name in quotes" : "a bare NULL"),
                          name ? name : "snapshots.customers");
}

// It is reached only by a NULL that is already of that type, since any literal fails above.
SQL_FUNCTION(scd2_quoted_table_call) {
    (void)fcinfo;
    refuse_first_argument("a history table is given by its row type, not by its name", "snapshots.customers");
}

} // namespace scd2::lookup
