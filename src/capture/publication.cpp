#include "capture/publication.h"

#include "pg/parse.h"

extern "C" {
#include "access/relation.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication_namespace.h"
#include "catalog/pg_publication_rel.h"
#include "common/hashfn.h"
#include "utils/array.h"
#include "utils/syscache.h"
}

namespace scd2::capture {
namespace {

pg::Vec<Oid> items_of(const List *ids) {
    pg::Vec<Oid> items;
    ListCell *cell;
    foreach (cell, ids)
        items.push(lfirst_oid(cell));
    return items;
}

// The catalog rows by which the publication includes the table.
pg::Vec<Oid> entries_for(const Publication &publication, Oid relid) {
    pg::Vec<Oid> tables{relid};
    tables.append(ancestors_of(relid));
    pg::Vec<Oid> entries;
    for (Oid table : tables)
        for (Oid entry : {GetSysCacheOid2(PUBLICATIONRELMAP, Anum_pg_publication_rel_oid, table, publication.oid),
                          GetSysCacheOid2(PUBLICATIONNAMESPACEMAP, Anum_pg_publication_namespace_oid,
                                          get_rel_namespace(table), publication.oid)})
            if (OidIsValid(entry))
                entries.push(entry);
    return entries;
}

std::optional<Datum> option_for(const Publication &publication, Oid relid, AttrNumber option) {
    HeapTuple entry = SearchSysCacheCopy2(PUBLICATIONRELMAP, relid, publication.oid);
    bool null = true;
    const Datum value = entry ? SysCacheGetAttr(PUBLICATIONRELMAP, entry, option, &null) : 0;
    return null ? std::nullopt : std::optional(value);
}

} // namespace

const char *read_publication(const char *text) {
    if (!text || OidIsValid(get_publication_oid(text, true)))
        return text;
    const RangeVar *name = pg::parse_relation_name(text, "publication");
    return name && !name->schemaname ? name->relname : text;
}

pg::Vec<Oid> family_of(Oid relid) {
    return items_of(find_all_inheritors(relid, NoLock, nullptr));
}

pg::Vec<Oid> ancestors_of(Oid relid) {
    return items_of(get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL);
}

bool publishes(const Publication &publication, Oid relid) {
    const char kind = get_rel_relkind(relid);
    return (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) && relid >= FirstNormalObjectId &&
           get_rel_persistence(relid) == RELPERSISTENCE_PERMANENT &&
           (publication.alltables || !entries_for(publication, relid).empty());
}

uint64 membership_of(const Publication &publication, Oid relid) {
    HeapTuple row = SearchSysCacheCopy1(PUBLICATIONOID, publication.oid);
    uint64 hash = row ? HeapTupleHeaderGetRawXmin(row->t_data) : 0;
    for (Oid entry : entries_for(publication, relid))
        hash = hash_bytes_uint32_extended(entry, hash);
    return hash;
}

bool filters_rows(const Publication &publication, Oid relid) {
    return option_for(publication, relid, Anum_pg_publication_rel_prqual).has_value();
}

bool lists_column(const Publication &publication, Oid relid, const char *name) {
    const std::optional<Datum> list = option_for(publication, relid, Anum_pg_publication_rel_prattrs);
    if (!list)
        return true;
    const ArrayType *array = DatumGetArrayTypeP(*list);
    const std::span columns(reinterpret_cast<const int16 *>(ARR_DATA_PTR(array)), ARR_DIMS(array)[0]);
    return std::ranges::find(columns, get_attnum(relid, name)) != columns.end();
}

} // namespace scd2::capture
