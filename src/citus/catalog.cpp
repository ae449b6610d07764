#include "citus/catalog.h"

#include "pg/spi.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_namespace.h"
#include "utils/fmgroids.h"
}

namespace scd2::citus {
namespace {

Oid catalog_relation(const char *name) {
    return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

// Citus puts equal values on one worker only if the columns have one type and collation.
std::pair<Oid, Oid> type_and_collation(Oid relid, const char *column) {
    Oid type;
    int32 typmod;
    Oid collation;
    get_atttypetypmodcoll(relid, get_attnum(relid, column), &type, &typmod, &collation);
    return {type, collation};
}

} // namespace

bool is_installed() {
    return OidIsValid(catalog_relation("pg_dist_partition"));
}

std::optional<Distribution> distribution_of(Oid relid) {
    Oid catalog_id = catalog_relation("pg_dist_partition");
    if (!OidIsValid(catalog_id))
        return std::nullopt;

    ScanKeyData key;
    ScanKeyInit(&key, get_attnum(catalog_id, "logicalrelid"), BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(relid));
    Relation catalog = table_open(catalog_id, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, catalog_relation("pg_dist_partition_logical_relid_index"),
                                          true, nullptr, 1, &key);
    std::optional<Distribution> distribution;
    if (HeapTuple row = systable_getnext(scan)) {
        bool null;
        auto field = [&](const char *name) {
            return heap_getattr(row, get_attnum(catalog_id, name), RelationGetDescr(catalog), &null);
        };
        distribution = {nullptr, DatumGetChar(field("partmethod")) == 'h',
                        DatumGetChar(field("repmodel")) != 's'};
        if (Datum column = field("partkey"); !null)
            distribution->column =
                get_attname(relid, castNode(Var, stringToNode(pg::string_of(column)))->varattno, false);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return distribution;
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
    std::optional<Distribution> partners = distribution_of(partner);
    bool alike =
        partners && type_and_collation(relid, column) == type_and_collation(partner, partners->column);
    pg::run("SELECT pg_catalog.create_distributed_table($1, $2, colocate_with => $3)",
            {{REGCLASSOID, ObjectIdGetDatum(relid)}, column, alike ? pg::relation_sql(partner) : "default"});
}

} // namespace scd2::citus
