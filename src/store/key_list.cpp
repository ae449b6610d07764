#include "store/key_list.h"

#include "store/budget.h"
#include "store/reader.h"
#include "table/cluster.h"
#include "table/indexes.h"

extern "C" {
#include "access/relation.h"
#include "catalog/pg_inherits.h"
}

namespace scd2::store {
namespace {

// OFFSET keeps the planner from turning the probes into a join, which old statistics could make a scan.
constexpr const char *probe = R"(
    SELECT t.* FROM scd2_keys AS k, LATERAL (SELECT {columns} FROM {table} AS t WHERE {match} AND {open} OFFSET 0) AS t)";
constexpr const char *probe_for_latest = R"(
    SELECT t.* FROM scd2_keys AS k, LATERAL (
        (SELECT {columns} FROM {table} AS t WHERE {match} AND {open})
        UNION ALL
        (SELECT {columns} FROM {table} AS t WHERE {match} AND {start} IS NOT NULL ORDER BY {start} DESC LIMIT 1)
        LIMIT 1) AS t)";
constexpr const char *join = R"(
    SELECT {columns} FROM {table} AS t WHERE {open} AND EXISTS (SELECT FROM scd2_keys AS k WHERE {match}))";

} // namespace

pg::Columns key_fields(const table::Key &key) {
    int number = 0;
    return key.values().map([&](pg::Column part) {
        part.name = psprintf("part%d", number++);
        return part;
    });
}

int64 page_count(Oid relid) {
    int64 pages = 0;
    ListCell *cell;
    foreach (cell, find_all_inheritors(relid, AccessShareLock, nullptr)) {
        Relation part = relation_open(lfirst_oid(cell), NoLock);
        pages += RELKIND_HAS_STORAGE(part->rd_rel->relkind) ? RelationGetNumberOfBlocks(part) : 0;
        relation_close(part, NoLock);
    }
    return pages;
}

void prefer_index_scans() {
    for (const char *setting : {"enable_seqscan", "enable_bitmapscan", "jit"})
        pg::set_for_now(setting, "off");
}

KeyList::KeyList(const table::History &history, const table::Key &key)
    : history_(history), key_(key), keys_(key_fields(key), list_kilobytes()) {}

void KeyList::add(pg::Values key) {
    uint32 nulls = 0;
    for (int i = 0; i < key_.size(); i++)
        nulls |= uint32{key.nulls[i]} << i;
    null_patterns_.push_once(nulls);
    pg::Values(keys_.blank()).assign(key, key_.size());
    keys_.add(keys_.blank());
}

// No index helps a condition that lets NULL match NULL, so each pattern of NULLs has a query of its own.
const char *KeyList::match_sql(uint32 nulls) const {
    const pg::Strings parts = key_.sql(history_.relid, "t");
    pg::Strings conditions;
    for (int i = 0; i < key_.size(); i++)
        if (!(nulls >> i & 1))
            conditions.push(key_.equal_sql(i, parts[i], psprintf("k.part%d", i)));
        else
            // A row of NULLs also passes IS NULL.
            conditions.push(
                psprintf("(%s) IS NULL AND num_nonnulls(%s, k.part%d) = 0", parts[i], parts[i], i));
    return pg::join(conditions, " AND ");
}

void KeyList::read(const Query &query, pg::Callback<void(const Version &)> handler) {
    // A probe costs about as much as scanning a page.
    const bool probes =
        size() > 0 && size() < page_count(history_.relid) && table::has_lookup_index(history_, key_);
    const bool stops_early = probes && query.versions == latest;
    const char *statement = stops_early ? probe_for_latest : probes ? probe : join;
    const char *is_open = stops_early || query.versions == open ? history_.is_open_sql("t") : "true";
    for (uint32 nulls : null_patterns_)
        pg::with_fixed_settings([&] {
            Reader reader(history_, key_, query.columns);
            if (probes)
                prefer_index_scans();
            else
                pg::set_for_now("jit", "off");
            const char *sql =
                pg::fill(statement, {{"columns", psprintf("%s%s", reader.list_sql("t"),
                                                          query.addresses ? ", t.tableoid, t.ctid" : "")},
                                     {"table", query.table},
                                     {"match", match_sql(nulls)},
                                     {"open", is_open},
                                     {"start", history_.meta_sql(table::Meta::valid_from, "t")}});
            table::cluster().stream_over(history_, keys_, "scd2_keys", sql, [&](TupleTableSlot *slot) {
                handler(reader.read(slot, query.addresses));
            });
        });
    keys_.end();
}

} // namespace scd2::store
