#include "table/indexes.h"

#include "pg/compat.h"
#include "pg/errors.h"
#include "pg/spi.h"
#include "table/cluster.h"

extern "C" {
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
}

namespace scd2::table {
namespace {

Node *comparable(Node *tree) {
    Node *folded = eval_const_expressions(nullptr, tree);
    while (IsA(folded, RelabelType))
        folded = reinterpret_cast<Node *>(castNode(RelabelType, folded)->arg);
    return folded;
}

bool starts_with_key(Relation index, const pg::Vec<Node *> &key) {
    if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
        index->rd_index->indnkeyatts < key.size())
        return false;
    List *expressions = RelationGetIndexExpressions(index);
    for (int i = 0, next = 0; i < key.size(); i++) {
        Node *part = comparable(key[i]);
        AttrNumber column = index->rd_index->indkey.values[i];
        if (column == InvalidAttrNumber
                ? !equal(part, comparable(static_cast<Node *>(list_nth(expressions, next++))))
                : !IsA(part, Var) || castNode(Var, part)->varattno != column)
            return false;
    }
    return true;
}

Oid find_index(Oid relid, const Key &key, pg::Callback<bool(Relation)> fits) {
    pg::Vec<Node *> parts = key.trees(relid);
    Relation relation = table_open(relid, AccessShareLock);
    List *indexes = RelationGetIndexList(relation);
    table_close(relation, NoLock);

    ListCell *cell;
    foreach (cell, indexes) {
        Relation index = index_open(lfirst_oid(cell), AccessShareLock);
        bool found = starts_with_key(index, parts) && fits(index);
        index_close(index, AccessShareLock);
        if (found)
            return lfirst_oid(cell);
    }
    return InvalidOid;
}

// The condition of an open version, as the predicate of an index on `leaf` would hold it.
List *open_predicate(const History &history, Oid leaf) {
    const pg::Column &end = *history.column(Meta::valid_to);
    Node *tree =
        reinterpret_cast<Node *>(pg::parse_sql(history.is_open_sql(), {end}, "t", "valid_to_current").tree);
    ListCell *cell;
    foreach (cell, pull_var_clause(tree, 0))
        lfirst_node(Var, cell)->varattno = get_attnum(leaf, end.name);
    return list_make1(eval_const_expressions(nullptr, tree));
}

Oid find_open_index(const History &history, const Key &key, Oid leaf) {
    List *open = open_predicate(history, leaf);
    return find_index(leaf, key, [&](Relation index) {
        List *predicate = RelationGetIndexPredicate(index);
        return index->rd_index->indisunique && index->rd_index->indnkeyatts == key.size() &&
               (index->rd_index->indnullsnotdistinct || key.size() == 1) && predicate != NIL &&
               predicate_implied_by(predicate, open, false);
    });
}

void create_open_index(const History &history, const Key &key, Oid leaf) {
    pg::rewording(
        [&] {
            cluster().portably(history, [&] {
                pg::run(pg::fill("CREATE UNIQUE INDEX ON {table} ({key}) NULLS NOT DISTINCT WHERE {open}",
                                 {{"table", pg::relation_sql(leaf)},
                                  {"key", pg::join(key.sql(leaf))},
                                  {"open", history.is_open_sql()}}));
            });
        },
        [&](ErrorData &error) {
            if (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
                pg::restate(
                    error, ERRCODE_UNIQUE_VIOLATION,
                    psprintf("%s has several open versions of one key", history.sql),
                    "Check the key. If it is right, scd2_validate() lists the faults and scd2_repair() "
                    "mends them.");
        });
}

// For an index that starts with the key.
bool serves_lookups(const History &history, const Key &key, Relation index) {
    AttrNumber start = get_attnum(history.relid, history.layout.meta[Meta::valid_from]);
    return index->rd_index->indnkeyatts > key.size() && index->rd_index->indkey.values[key.size()] == start &&
           RelationGetIndexPredicate(index) == NIL;
}

} // namespace

pg::Vec<OpenIndex> ensure_open_indexes(const History &history, const Key &key) {
    pg::Vec<OpenIndex> indexes;
    // A table that has done without may hold keys that are too long for an index.
    if (!key.indexable || (key.is_respelled() && !has_lookup_index(history, key)))
        return indexes;
    ListCell *cell;
    foreach (cell, find_all_inheritors(history.relid, NoLock, nullptr)) {
        Oid leaf = lfirst_oid(cell);
        if (get_rel_relkind(leaf) != RELKIND_RELATION)
            continue;
        Oid index = find_open_index(history, key, leaf);
        if (!OidIsValid(index) && pg::owns_relation(leaf)) {
            key.for_definition([&] { create_open_index(history, key, leaf); });
            index = find_open_index(history, key, leaf);
        }
        if (OidIsValid(index))
            indexes.push({leaf, index, get_rel_name(index)});
    }
    return indexes;
}

void drop_open_indexes(const History &history, const Key &key) {
    ListCell *cell;
    foreach (cell, find_all_inheritors(history.relid, NoLock, nullptr))
        if (Oid index = find_open_index(history, key, lfirst_oid(cell)); OidIsValid(index))
            pg::run(psprintf("DROP INDEX %s", pg::relation_sql(index)));
}

void drop_indexes(const History &history, const Key &key) {
    drop_open_indexes(history, key);
    Oid index = find_index(history.relid, key, [&](Relation candidate) {
        return serves_lookups(history, key, candidate) && candidate->rd_index->indnatts == key.size() + 1 &&
               !candidate->rd_index->indisunique;
    });
    if (OidIsValid(index))
        pg::run(psprintf("DROP INDEX %s", pg::relation_sql(index)));
}

bool has_lookup_index(const History &history, const Key &key) {
    return key.indexable && OidIsValid(find_index(history.relid, key, [&](Relation index) {
               return serves_lookups(history, key, index);
           }));
}

void ensure_lookup_index(const History &history, const Key &key) {
    if (key.indexable && !has_lookup_index(history, key))
        key.for_definition([&] {
            pg::run(pg::fill("CREATE INDEX ON {table} ({key}, {valid_from})",
                             {{"table", history.sql},
                              {"key", pg::join(key.sql(history.relid))},
                              {"valid_from", history.meta_sql(Meta::valid_from)}}));
        });
    if (key.is_respelled())
        ensure_open_indexes(history, key);
}

} // namespace scd2::table
