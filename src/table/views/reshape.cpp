#include "table/views/reshape.h"

#include "pg/spi.h"

extern "C" {
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_collation.h"
#include "storage/lmgr.h"
#include "utils/syscache.h"
}

namespace scd2::table {
namespace {

bool have_same_type(const pg::Column &a, const pg::Column &b) {
    return a.type == b.type && a.typmod == b.typmod && a.collation == b.collation;
}

// Whatever uses the column, or the view's row type, would misread values of another type.
void check_unused(Oid view, int position) {
    const pg::Strings users = pg::run(R"(
        SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM pg_depend, pg_type AS row_type
        WHERE row_type.typrelid = $1 AND deptype <> 'i'
          AND ((refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, $1, $2)
               OR refclassid = 'pg_type'::regclass AND refobjid IN (row_type.oid, typarray))
        ORDER BY 1)",
                                      {view, int64{position + 1}})
                                  .texts(0);
    if (!users.empty())
        ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                errmsg("column \"%s\" of view %s cannot change its type while %s uses it",
                       get_attname(view, position + 1, false), pg::relation_sql(view), pg::join(users)),
                errhint("Drop what uses the column, make the change, and create it again."));
}

void store_type(Oid view, int position, const pg::Column &column) {
    Relation catalog = table_open(AttributeRelationId, RowExclusiveLock);
    HeapTuple row = SearchSysCacheCopyAttNum(view, position + 1);
    auto *stored = reinterpret_cast<Form_pg_attribute>(GETSTRUCT(row));
    stored->atttypid = column.type;
    stored->atttypmod = column.typmod;
    stored->attcollation = column.collation;
    stored->attstorage = get_typstorage(column.type);
    get_typlenbyvalalign(column.type, &stored->attlen, &stored->attbyval, &stored->attalign);
    CatalogTupleUpdate(catalog, &row->t_self, row);
    table_close(catalog, RowExclusiveLock);
}

void record_dependencies(Oid view, std::span<const pg::Column> columns) {
    for (Oid catalog : {TypeRelationId, CollationRelationId})
        deleteDependencyRecordsForClass(RelationRelationId, view, catalog, DEPENDENCY_NORMAL);
    int32 number = 0;
    for (const pg::Column &column : columns) {
        const ObjectAddress user{RelationRelationId, view, ++number};
        for (const ObjectAddress &used : {ObjectAddress{TypeRelationId, column.type, 0},
                                          ObjectAddress{CollationRelationId, column.collation, 0}})
            if (OidIsValid(used.objectId))
                recordDependencyOn(&user, &used, DEPENDENCY_NORMAL);
    }
}

// A row for each right on the view or a column of it: the column, and the statements that grant and revoke
// it.
pg::Result grants_on(const char *view) {
    return pg::run(R"(
        SELECT attname, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', $1,
                               role, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END),
               format('REVOKE ALL ON %s FROM %s', $1, role)
        FROM pg_class AS c, LATERAL (
            SELECT NULL::name, relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid
        ) AS lists (attname, list), aclexplode(list),
             LATERAL (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS roles (role)
        WHERE c.oid = $1::regclass AND grantee <> relowner)",
                   {view});
}

} // namespace

pg::Columns view_columns(Oid view) {
    Relation relation = relation_open(view, AccessShareLock);
    const pg::Columns columns = pg::columns_of(CreateTupleDescCopy(RelationGetDescr(relation)));
    relation_close(relation, NoLock);
    return columns;
}

Difference compare_columns(Oid view, const pg::Columns &wanted) {
    const pg::Columns columns = view_columns(view);
    Difference difference = Difference::additions;
    for (int i = 0; i < columns.size(); i++) {
        if (i == wanted.size() || !pg::same(columns[i].name, wanted[i].name))
            return Difference::names;
        if (!have_same_type(columns[i], wanted[i]))
            difference = Difference::types;
    }
    return difference;
}

// Each goes by way of a spare name, since another may have the one that it is to get.
void rename_columns(Oid view, const pg::Columns &wanted) {
    const pg::Columns columns = view_columns(view);
    for (bool to_spare : {true, false})
        for (int i = 0; i < std::min(columns.size(), wanted.size()); i++) {
            if (pg::same(columns[i].name, wanted[i].name))
                continue;
            const char *spare = psprintf("scd2 renaming %d", i);
            pg::run(psprintf("ALTER VIEW %s RENAME %s TO %s", pg::relation_sql(view),
                             quote_identifier(to_spare ? columns[i].name : spare),
                             quote_identifier(to_spare ? spare : wanted[i].name)));
        }
}

// SQL can only drop the view and create it again, which every view on top of it would prevent, even one that
// uses other columns. A view stores no values, so changing the catalog is all that it takes.
void retype_columns(Oid view, const pg::Columns &wanted) {
    LockRelationOid(view, AccessExclusiveLock);
    const pg::Columns columns = view_columns(view);
    for (int i = 0; i < columns.size(); i++)
        if (!have_same_type(columns[i], wanted[i])) {
            check_unused(view, i);
            store_type(view, i, wanted[i]);
        }
    record_dependencies(view, {wanted.begin(), wanted.begin() + columns.size()});
    CommandCounterIncrement();
}

void recreate_with_grants(Oid view, pg::Callback<void()> create) {
    const char *sql = pg::relation_sql(view);
    const char *name = get_rel_name(view);
    const Oid schema = get_rel_namespace(view);
    const pg::Result grants = grants_on(sql);
    pg::run(psprintf("DROP VIEW %s", sql));
    create();
    // These come from default privileges, and may have been revoked from the old view.
    for (const char *revoke : grants_on(sql).texts(2))
        pg::run(revoke);
    const pg::Columns columns = view_columns(get_relname_relid(name, schema));
    for (int64 row = 0; row < grants.count; row++)
        if (const char *column = grants.text(row, 0); !column || pg::find_column(columns, column) >= 0)
            pg::run(grants.text(row, 1));
}

} // namespace scd2::table
