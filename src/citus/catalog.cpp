#include "citus/catalog.h"

#include "pg/errors.h"
#include "pg/spi.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_namespace.h"
#include "tcop/utility.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
}

namespace scd2::citus {
namespace {

Oid catalog_relation(const char *name) {
    return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

struct CatalogRow {
    Relation catalog;
    HeapTuple tuple;

    // 0 for NULL.
    Datum operator[](const char *name) const {
        bool null;
        return heap_getattr(tuple, get_attnum(RelationGetRelid(catalog), name), RelationGetDescr(catalog),
                            &null);
    }
};

// The rows as they are now, as Citus reads them, whatever the transaction's snapshot.
void each_row(const char *name, const char *index, const char *column, RegProcedure equality, Datum value,
              pg::Callback<void(const CatalogRow &)> visit) {
    Oid catalog_id = catalog_relation(name);
    if (!OidIsValid(catalog_id))
        return;
    ScanKeyData key;
    ScanKeyInit(&key, get_attnum(catalog_id, column), BTEqualStrategyNumber, equality, value);
    Relation catalog = table_open(catalog_id, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, catalog_relation(index), true, nullptr, 1, &key);
    while (HeapTuple tuple = systable_getnext(scan))
        visit({catalog, tuple});
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
}

// Citus puts equal values on one worker only if the columns have one type and collation.
std::pair<Oid, Oid> type_and_collation(Oid relid, const char *column) {
    Oid type;
    int32 typmod;
    Oid collation;
    get_atttypetypmodcoll(relid, get_attnum(relid, column), &type, &typmod, &collation);
    return {type, collation};
}

// The names of the shards' array types then lose a digit, and a worker that makes two at once deadlocks.
bool shard_names_fill_up(Oid relid) {
    const char *highest =
        pg::run("SELECT pg_catalog.max(shardid) OPERATOR(pg_catalog.*) 2 FROM pg_catalog.pg_dist_shard")
            .text(0, 0);
    return strlen(psprintf("%s_%s", get_rel_name(relid), highest ? highest : "")) >= NAMEDATALEN - 1;
}

void one_shard_at_a_time(Oid relid, pg::Callback<void()> create) {
    const char *message = psprintf("%s has too long a name to be distributed after a query on several shards",
                                   pg::relation_sql(relid));
    int level = NewGUCNestLevel();
    set_config_option("citus.multi_shard_modify_mode", "sequential", PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    pg::rewording(create, [&](ErrorData &error) {
        if (strstr(error.message, "in sequential mode because"))
            pg::restate(error, ERRCODE_ACTIVE_SQL_TRANSACTION, message,
                        "Make the first run in a transaction of its own, or choose a shorter name.");
    });
    AtEOXact_GUC(true, level);
}

} // namespace

bool is_installed() {
    return OidIsValid(catalog_relation("pg_dist_partition"));
}

std::optional<table::Distribution> distribution_of(Oid relid) {
    std::optional<table::Distribution> distribution;
    each_row("pg_dist_partition", "pg_dist_partition_logical_relid_index", "logicalrelid", F_OIDEQ,
             ObjectIdGetDatum(relid), [&](const CatalogRow &row) {
                 distribution = {nullptr, DatumGetChar(row["partmethod"]) == 'h',
                                 DatumGetChar(row["repmodel"]) != 's'};
                 if (Datum column = row["partkey"])
                     distribution->column = get_attname(
                         relid, castNode(Var, stringToNode(pg::string_of(column)))->varattno, false);
             });
    return distribution;
}

pg::Vec<TransactionId> placement_writers(Oid relid) {
    pg::Vec<TransactionId> writers;
    auto add = [&](const CatalogRow &place) {
        writers.push_once(HeapTupleHeaderGetXmin(place.tuple->t_data));
    };
    each_row("pg_dist_shard", "pg_dist_shard_logical_relid_index", "logicalrelid", F_OIDEQ,
             ObjectIdGetDatum(relid), [&](const CatalogRow &shard) {
                 each_row("pg_dist_placement", "pg_dist_placement_shardid_index", "shardid", F_INT8EQ,
                          shard["shardid"], add);
             });
    return writers;
}

// A shard's name ends with its id.
uint64 shard_id_of(Oid relid) {
    const char *name = get_rel_name(relid);
    const char *suffix = name ? strrchr(name, '_') : nullptr;
    return suffix ? strtou64(suffix + 1, nullptr, 10) : 0;
}

SQL_FUNCTION(scd2_shard_id) {
    PG_RETURN_OID(static_cast<Oid>(shard_id_of(PG_GETARG_OID(0))));
}

void distribute(Oid relid, const char *column, Oid partner) {
    std::optional<table::Distribution> partners = distribution_of(partner);
    bool alike =
        partners && type_and_collation(relid, column) == type_and_collation(partner, partners->column);
    auto create = [&] {
        pg::run(
            "SELECT pg_catalog.create_distributed_table($1, $2, colocate_with => $3)",
            {{REGCLASSOID, ObjectIdGetDatum(relid)}, column, alike ? pg::relation_sql(partner) : "default"});
    };
    if (shard_names_fill_up(relid))
        one_shard_at_a_time(relid, create);
    else
        create();
}

void join_distributed_schema(Oid relid) {
    bool distributed = false;
    each_row("pg_dist_schema", "pg_dist_schema_pkey", "schemaid", F_OIDEQ,
             ObjectIdGetDatum(get_rel_namespace(relid)), [&](const CatalogRow &) { distributed = true; });
    if (!distributed)
        return;
    // Citus takes a table in only after a statement at the top level, and has no function for it.
    const char *sql = psprintf("ALTER TABLE %s SET SCHEMA %s", pg::relation_sql(relid),
                               quote_identifier(get_namespace_name(get_rel_namespace(relid))));
    PlannedStmt *statement = makeNode(PlannedStmt);
    statement->commandType = CMD_UTILITY;
    statement->utilityStmt = linitial_node(RawStmt, pg_parse_query(sql))->stmt;
    ProcessUtility(statement, sql, false, PROCESS_UTILITY_TOPLEVEL, nullptr, nullptr, None_Receiver, nullptr);
    CommandCounterIncrement();
}

} // namespace scd2::citus
