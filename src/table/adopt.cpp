#include "table/adopt.h"

#include "pg/compat.h"
#include "pg/spi.h"
#include "pg/transaction.h"
#include "table/lock.h"

extern "C" {
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_inherits.h"
}

namespace scd2::table {
namespace {

void create_schema_if_missing(const char *schema) {
    auto missing = [&] {
        return !pg::same(schema, "pg_temp") && !OidIsValid(get_namespace_oid(schema, true));
    };
    if (!missing())
        return;
    // First runs on different tables may both want it.
    pg::lock_name(creation_lock_of(schema));
    if (missing())
        pg::run(psprintf("CREATE SCHEMA %s", quote_identifier(schema)));
}

void check_zone_known(const History &history, const LayoutOptions &options) {
    auto zoneless = [&](Meta meta) { return history.column(meta)->type != TIMESTAMPTZOID; };
    if (options.time_zone ||
        !(zoneless(Meta::updated_at) || zoneless(Meta::valid_from) || zoneless(Meta::valid_to)))
        return;
    if (has_rows(history))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the time zone of the times in %s is not known", history.sql),
                errdetail("Its time columns have no zone."),
                errhint("Give the zone of the sessions that wrote it, probably time_zone => %s.",
                        quote_literal_cstr(pg_get_timezone_name(session_timezone))));
}

void check_open_end_known(const History &history) {
    const char *end = nullptr;
    pg::with_fixed_settings([&] {
        pg::Result far = pg::run(pg::fill(R"(
            SELECT {valid_to} FROM {table}
            WHERE {valid_to} > now() + interval '1 year' AND NOT {open}
            GROUP BY 1 ORDER BY count(*) DESC LIMIT 1)",
                                          {{"table", history.sql},
                                           {"valid_to", history.meta_sql(Meta::valid_to)},
                                           {"open", history.is_open_sql()}}));
        if (far.count > 0)
            end = far.text(0, 0);
    });
    if (end)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("%s has versions that end over a year from now", history.sql),
                errhint("If those are open, give valid_to_current => %s.", quote_literal_cstr(end)));
}

} // namespace

pg::Columns meta_columns(const History &history, bool tombstones) {
    const MetaNames &names = history.layout.meta;
    pg::Columns columns{{names[Meta::scd_id], TEXTOID, -1, DEFAULT_COLLATION_OID},
                        {names[Meta::updated_at], history.scale.type},
                        {names[Meta::valid_from], history.scale.type},
                        {names[Meta::valid_to], history.scale.type}};
    if (tombstones)
        columns.push({names[Meta::is_deleted], TEXTOID, -1, DEFAULT_COLLATION_OID});
    return columns;
}

Oid find_namesake(const RangeVar *name) {
    pg::Result similar{};
    pg::with_fixed_settings([&] {
        // To use the index, this spells the name letter by letter, in each way that some relation's name
        // starts.
        similar = pg::run(R"(
            WITH RECURSIVE spellings (start, rest) AS (
                SELECT '', $2
                UNION
                SELECT start || letter, substr(rest, 2)
                FROM spellings, left(rest, 1) AS given, LATERAL (VALUES (given), (lower(given)), (upper(given))) AS v (letter)
                WHERE rest <> '' AND starts_with(
                    (SELECT relname FROM pg_class WHERE relname >= (start || letter)::name COLLATE "C" ORDER BY relname LIMIT 1),
                    start || letter))
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind IN ('r', 'p') AND c.relname = ANY (ARRAY(SELECT start::name COLLATE "C" FROM spellings WHERE rest = ''))
              AND lower(n.nspname::text COLLATE "default") = lower($1))",
                          {name->schemaname, name->relname});
    });
    for (int64 row = 0; row < similar.count; row++) {
        Oid relid = DatumGetObjectId(similar.value(row, 0).value_or(0));
        if (is_history_table(relid))
            return relid;
    }
    return InvalidOid;
}

Oid create_table(const RangeVar *name, const History &history) {
    create_schema_if_missing(name->schemaname);
    pg::Strings definitions =
        history.all_columns.map([](const pg::Column &column) { return column.definition_sql(); });
    pg::run(psprintf("CREATE TABLE %s (%s)", history.sql, pg::join(definitions)));
    return RangeVarGetRelid(name, AccessExclusiveLock, false);
}

bool has_rows(const History &history, int64 more_than) {
    return pg::run(psprintf("SELECT FROM %s OFFSET " INT64_FORMAT " LIMIT 1", history.sql, more_than)).count >
           0;
}

// IS NOT NULL would look inside a row.
bool has_values(const char *from, const char *column) {
    return pg::run(psprintf("SELECT FROM %s WHERE %s IS DISTINCT FROM NULL LIMIT 1", from,
                            quote_identifier(column)))
               .count > 0;
}

void check_nothing_to_guess(const History &history, const LayoutOptions &options) {
    check_zone_known(history, options);
    check_open_end_known(history);
}

// A partial index cannot be the identity, and a unique index on dbt_scd_id would stop dbt, which repeats ids.
void ensure_replica_identity(const History &history) {
    ListCell *cell;
    foreach (cell, find_all_inheritors(history.relid, NoLock, nullptr)) {
        Oid relid = lfirst_oid(cell);
        // Once the table is adopted, its own identity is for its owner to choose.
        if (history.adopted && relid == history.relid)
            continue;
        Relation leaf = table_open(relid, NoLock);
        bool lacks = leaf->rd_rel->relkind == RELKIND_RELATION &&
                     leaf->rd_rel->relreplident != REPLICA_IDENTITY_FULL &&
                     !OidIsValid(RelationGetReplicaIndex(leaf));
        table_close(leaf, NoLock);
        if (lacks && pg::owns_relation(relid))
            pg::run(psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", pg::relation_sql(relid)));
    }
}

void adopt(History &history, const Key &key) {
    if (!history.layout.id)
        history.layout.id = new_layout_id();
    Layout layout = history.layout;
    key.for_definition([&] {
        layout.key = key.as_written().sql(history.relid);
        write_layout(history.relid, layout);
    });
    ensure_replica_identity(history);
    history = History::describe(history.relid);
}

} // namespace scd2::table
