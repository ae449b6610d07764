#include "table/row_type.h"

#include "pg/compat.h"

extern "C" {
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "rewrite/prs2lock.h"
#include "utils/fmgroids.h"
}

namespace scd2::table {
namespace {

// Whether a query spells out a row of the type, and so counts on all of its columns.
bool holds_row(Node *node, void *type) {
    if (!node)
        return false;
    if (IsA(node, Query))
        return pg::walk_query(castNode(Query, node), holds_row, type);
    const bool is_row = IsA(node, RowExpr) || (IsA(node, Const) && !castNode(Const, node)->constisnull);
    return (is_row && exprType(node) == *static_cast<Oid *>(type)) ||
           pg::walk_expression(node, holds_row, type);
}

pg::Vec<Oid> rules_using(Oid its_catalog, Oid object) {
    std::array<ScanKeyData, 2> keys;
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(its_catalog));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
    Relation catalog = table_open(DependRelationId, AccessShareLock);
    SysScanDesc scan =
        systable_beginscan(catalog, DependReferenceIndexId, true, nullptr, keys.size(), keys.data());
    pg::Vec<Oid> rules;
    while (HeapTuple row = systable_getnext(scan))
        if (auto *link = reinterpret_cast<Form_pg_depend>(GETSTRUCT(row)); link->classid == RewriteRelationId)
            rules.push_once(link->objid);
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return rules;
}

Oid relation_of(Oid rule) {
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_rewrite_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(rule));
    Relation catalog = table_open(RewriteRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, RewriteOidIndexId, true, nullptr, 1, &key);
    HeapTuple row = systable_getnext(scan);
    const Oid relid = row ? reinterpret_cast<Form_pg_rewrite>(GETSTRUCT(row))->ev_class : InvalidOid;
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return relid;
}

// The lock keeps the rule from being replaced.
bool is_harmless(Oid rule, Oid type) {
    Relation view = try_relation_open(relation_of(rule), AccessShareLock);
    if (!view)
        return false;
    bool harmless = false;
    for (int i = 0; view->rd_rules && i < view->rd_rules->numLocks; i++)
        if (RewriteRule *found = view->rd_rules->rules[i]; found->ruleId == rule)
            harmless =
                found->event == CMD_SELECT && !holds_row(reinterpret_cast<Node *>(found->actions), &type);
    relation_close(view, NoLock);
    return harmless;
}

} // namespace

pg::Vec<Oid> views_using(Oid catalog, Oid object) {
    pg::Vec<Oid> views;
    for (Oid rule : rules_using(catalog, object))
        if (Oid view = relation_of(rule);
            OidIsValid(view) && (catalog != RelationRelationId || view != object))
            views.push_once(view);
    return views;
}

pg::Vec<Oid> rules_that_only_name(Oid type) {
    pg::Vec<Oid> rules;
    for (Oid rule : rules_using(TypeRelationId, type))
        if (is_harmless(rule, type))
            rules.push(rule);
    return rules;
}

void release_row_type(Oid relid) {
    const Oid type = get_rel_type_id(relid);
    const ObjectAddress table{RelationRelationId, relid, 0};
    for (Oid rule : rules_that_only_name(type)) {
        const ObjectAddress view{RewriteRelationId, rule, 0};
        deleteDependencyRecordsForSpecific(RewriteRelationId, rule, DEPENDENCY_NORMAL, TypeRelationId, type);
        recordDependencyOn(&view, &table, DEPENDENCY_NORMAL);
    }
    CommandCounterIncrement();
}

} // namespace scd2::table
