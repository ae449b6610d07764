#include "capture/fabric.h"

#include "pg/compat.h"

#include <xxhash.h>

extern "C" {
#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
}

namespace scd2::capture {
namespace {

void add(uint64 &hash, std::initializer_list<uint64> numbers) {
    hash = XXH3_64bits_withSeed(numbers.begin(), numbers.size() * sizeof(uint64), hash);
}

void add(uint64 &hash, const char *text) {
    hash = XXH3_64bits_withSeed(text, strlen(text), hash);
}

FormData_pg_class class_row_of(Oid relid) {
    HeapTuple row = OidIsValid(relid) ? SearchSysCacheCopy1(RELOID, relid) : nullptr;
    return row ? *reinterpret_cast<Form_pg_class>(GETSTRUCT(row)) : FormData_pg_class{};
}

// The transaction that made the table a partition.
TransactionId attacher_of(Oid relid) {
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
    Relation catalog = table_open(InheritsRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, nullptr, 1, &key);
    HeapTuple row = systable_getnext(scan);
    const TransactionId writer = row ? HeapTupleHeaderGetRawXmin(row->t_data) : InvalidTransactionId;
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return writer;
}

// A move to another schema and back shows in the row type, which a TRUNCATE leaves alone.
uint64 hash_of_place(Oid relid) {
    HeapTuple type = SearchSysCacheCopy1(TYPEOID, get_rel_type_id(relid));
    uint64 hash = relid;
    add(hash, {type ? HeapTupleHeaderGetRawXmin(type->t_data) : 0,
               get_rel_relispartition(relid) ? attacher_of(relid) : 0});
    return hash;
}

void add_columns(Fabric &fabric, Relation source) {
    TupleDesc columns = RelationGetDescr(source);
    for (int i = 0; i < columns->natts; i++)
        add(fabric.shape, NameStr(TupleDescAttr(columns, i)->attname));
    for (int i = 0; columns->constr && i < columns->constr->num_defval; i++)
        if (const AttrDefault &expression = columns->constr->defval[i];
            TupleDescAttr(columns, expression.adnum - 1)->attgenerated) {
            add(fabric.generation, {static_cast<uint64>(expression.adnum)});
            add(fabric.generation, expression.adbin);
        }
    ListCell *cell;
    foreach (cell, RelationGetIndexList(source))
        if (HeapTuple index = SearchSysCacheCopy1(INDEXRELID, lfirst_oid(cell));
            index && reinterpret_cast<Form_pg_index>(GETSTRUCT(index))->indisunique)
            add(fabric.shape, {lfirst_oid(cell)});
}

} // namespace

Fabric Fabric::of(const Publication &publication, Oid source) {
    Fabric fabric{hash_of_files(source)};
    for (Oid relid : family_of(source)) {
        Relation table = try_relation_open(relid, AccessShareLock);
        if (!table)
            continue;
        if (relid == source)
            add_columns(fabric, table);
        if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) {
            // A rewrite that can change values makes a new TOAST table. TRUNCATE and VACUUM FULL do not.
            uint64 &leaf = fabric.leaves.push(hash_of_place(relid));
            add(leaf, {membership_of(publication, relid), table->rd_rel->reltoastrelid});
            for (Oid ancestor : ancestors_of(relid))
                add(leaf, {hash_of_place(ancestor)});
            add(fabric.shape, {leaf});
        }
        relation_close(table, AccessShareLock);
    }
    add(fabric.shape, {fabric.generation});
    std::ranges::sort(fabric.leaves);
    return fabric;
}

Oid file_of(Oid relid) {
    return class_row_of(relid).relfilenode;
}

Oid toast_table_of(Oid relid) {
    return class_row_of(relid).reltoastrelid;
}

uint64 hash_of_files(Oid relid) {
    uint64 hash = 0;
    for (Oid part : family_of(relid))
        add(hash, {part, file_of(part), file_of(toast_table_of(part))});
    return hash;
}

} // namespace scd2::capture
