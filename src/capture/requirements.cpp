#include "capture/requirements.h"

#include "capture/computed.h"
#include "pg/compat.h"
#include "table/cluster.h"

extern "C" {
#include "access/relation.h"
#include "access/sysattr.h"
#include "access/xlog.h"
#include "utils/rls.h"
#include "utils/syscache.h"
}

namespace scd2::capture {
namespace {

using Finding = std::optional<Obstacle>;

constexpr const char *compare_instead = "Track it without a publication, and it is compared as usual.";

const char *current_role() {
    return quote_identifier(GetUserNameFromId(GetUserId(), false));
}

Obstacle unmet(Oid source, const char *why, const char *hint) {
    return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            psprintf("%s cannot be captured: %s", pg::relation_sql(source), why), hint};
}

Obstacle unsupported(Oid source, const char *why, const char *hint = compare_instead) {
    Obstacle obstacle = unmet(source, why, hint);
    obstacle.sqlstate = ERRCODE_FEATURE_NOT_SUPPORTED;
    return obstacle;
}

Finding in_options(const snapshot::Options &options, Oid source) {
    const char *option = options.strategy == rules::Strategy::timestamp      ? "the timestamp strategy"
                         : options.on_duplicate != rules::OnDuplicate::error ? "on_duplicate"
                         : options.updated_at                                ? "updated_at"
                         : options.delete_scope                              ? "delete_scope"
                                                                             : nullptr;
    if (!option)
        return std::nullopt;
    Obstacle obstacle = unmet(source, psprintf("%s does not apply to changes that are dated by their commits", option),
                              "Leave that out, or track the table without a publication.");
    obstacle.sqlstate = ERRCODE_INVALID_PARAMETER_VALUE;
    return obstacle;
}

Finding in_publication(const Publication &publication, const snapshot::Plan &plan) {
    const Oid source = plan.source.relid;
    const char *name = quote_identifier(publication.name);
    const PublicationActions &actions = publication.pubactions;
    if (!actions.pubinsert || !actions.pubupdate || !actions.pubdelete || !actions.pubtruncate)
        return unmet(source, psprintf("publication %s leaves out some kinds of change", name),
                     psprintf("Run: ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate');", name));
    if (const pg::Vec<Oid> ancestors = ancestors_of(source);
        publication.pubviaroot && !ancestors.empty() && publishes(publication, ancestors[0]))
        return unmet(source, "its changes are published as those of its parent",
                     psprintf("Track the parent, or run: ALTER PUBLICATION %s SET (publish_via_partition_root = false);",
                              name));
    for (Oid part : family_of(source))
        if (filters_rows(publication, part) || std::ranges::any_of(plan.columns, [&](const pg::Column &column) {
                return !lists_column(publication, part, column.name) &&
                       !get_attgenerated(source, get_attnum(source, column.name));
            }))
            return unmet(source, psprintf("publication %s leaves out some of its rows or columns", name),
                         pg::fill("Run: ALTER PUBLICATION {name} DROP TABLE {table}; "
                                  "ALTER PUBLICATION {name} ADD TABLE {table};",
                                  {{"name", name}, {"table", pg::relation_sql(part)}}));
    return std::nullopt;
}

// Within one statement, a deferrable constraint lets two rows have one key, and the log cannot tell them apart.
bool is_unique_at_all_times(Oid source, const pg::Columns &key) {
    Relation table = relation_open(source, AccessShareLock);
    const List *indexes = RelationGetIndexList(table);
    relation_close(table, AccessShareLock);
    ListCell *cell;
    foreach (cell, indexes) {
        HeapTuple row = SearchSysCacheCopy1(INDEXRELID, lfirst_oid(cell));
        const auto *index = row ? reinterpret_cast<Form_pg_index>(GETSTRUCT(row)) : nullptr;
        if (!index || !index->indisunique || !index->indimmediate || !index->indisvalid ||
            !heap_attisnull(row, Anum_pg_index_indpred, nullptr))
            continue;
        bool null = false;
        const auto *collations = reinterpret_cast<const oidvector *>(
            DatumGetPointer(SysCacheGetAttr(INDEXRELID, row, Anum_pg_index_indcollation, &null)));
        int covered = 0;
        for (int i = 0; i < index->indnkeyatts; i++)
            covered += std::ranges::any_of(key, [&](const pg::Column &part) {
                return get_attnum(source, part.name) == index->indkey.values[i] &&
                       (!OidIsValid(part.collation) || get_collation_isdeterministic(part.collation) ||
                        part.collation == collations->values[i]);
            });
        if (covered == index->indnkeyatts)
            return true;
    }
    return false;
}

bool logs_old_key(Oid leaf, const pg::Columns &key) {
    Relation table = relation_open(leaf, AccessShareLock);
    const bool full = table->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
    const Bitmapset *identity = full ? nullptr : RelationGetIdentityKeyBitmap(table);
    relation_close(table, AccessShareLock);
    return full || std::ranges::all_of(key, [&](const pg::Column &part) {
               return bms_is_member(get_attnum(leaf, part.name) - FirstLowInvalidHeapAttributeNumber, identity);
           });
}

Finding in_key(const snapshot::Plan &plan) {
    const Oid source = plan.source.relid;
    const char *table = pg::relation_sql(source);
    if (plan.key().plain_columns().size() < plan.key().size())
        return unsupported(source, "its key has an expression");
    const pg::Columns key = plan.key().plain_columns().map([&](int column) { return plan.source.columns[column]; });
    for (const pg::Column &part : key) {
        HeapTuple row = SearchSysCacheCopyAttName(source, part.name);
        const auto *column = reinterpret_cast<Form_pg_attribute>(GETSTRUCT(row));
        if (column->attgenerated)
            return unsupported(source, psprintf("key column \"%s\" is generated", part.name));
        if (!column->attnotnull)
            return unmet(source, psprintf("key column \"%s\" can be NULL", part.name),
                         psprintf("Run: ALTER TABLE %s ALTER %s SET NOT NULL;", table, quote_identifier(part.name)));
    }
    if (!is_unique_at_all_times(source, key))
        return unmet(source, "no index keeps its key unique at all times",
                     psprintf("Run: CREATE UNIQUE INDEX ON %s (%s);", table,
                              pg::join(pg::names_of(key).map(quote_identifier))));
    for (Oid part : family_of(source))
        if (get_rel_relkind(part) == RELKIND_RELATION && !logs_old_key(part, key))
            return unmet(source, "its replica identity does not include the key",
                         psprintf("Run: ALTER TABLE %s REPLICA IDENTITY FULL;", pg::relation_sql(part)));
    return std::nullopt;
}

Finding in_storage(const snapshot::Plan &plan) {
    const Oid source = plan.source.relid;
    if (plan.history().distribution || table::cluster().distribution_of(source))
        return unsupported(source, "Citus keeps rows in shards, which this server's log does not show");
    for (Oid part : family_of(source)) {
        const char *name = pg::relation_sql(part);
        if (part != source && !get_rel_relispartition(part))
            return unsupported(source, psprintf("%s inherits from it", name));
        if (get_rel_relkind(part) == RELKIND_FOREIGN_TABLE)
            return unsupported(source, psprintf("partition %s is a foreign table", name));
        if (get_rel_persistence(part) != RELPERSISTENCE_PERMANENT)
            return unmet(source, psprintf("%s is unlogged", name), psprintf("Run: ALTER TABLE %s SET LOGGED;", name));
    }
    // A crash would empty it, and only a comparison would notice.
    for (Oid part : plan.target.exists() ? family_of(plan.history().relid) : pg::Vec<Oid>())
        if (const char *name = pg::relation_sql(part); get_rel_persistence(part) != RELPERSISTENCE_PERMANENT)
            return unmet(source, psprintf("%s is unlogged", name), psprintf("Run: ALTER TABLE %s SET LOGGED;", name));
    return std::nullopt;
}

} // namespace

void Obstacle::raise() const {
    ereport(ERROR, errcode(sqlstate), errmsg_internal("%s", message), errhint("%s", hint));
}

Finding obstacle_in_server() {
    constexpr int unready = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    if (wal_level < WAL_LEVEL_LOGICAL)
        return {{unready, "capture needs wal_level = logical",
                 "Restart the server after this: ALTER SYSTEM SET wal_level = logical;"}};
    if (max_replication_slots == 0)
        return {{unready, "capture needs a replication slot, and max_replication_slots is 0",
                 "Restart the server after this: ALTER SYSTEM SET max_replication_slots = 10;"}};
    if (!superuser() && !has_rolreplication(GetUserId()))
        return {{ERRCODE_INSUFFICIENT_PRIVILEGE, "capture needs a role with REPLICATION",
                 psprintf("Have a superuser run: ALTER ROLE %s REPLICATION;", current_role())}};
    if (max_slot_wal_keep_size_mb < 0)
        return {{unready, "max_slot_wal_keep_size is unlimited, so a job that stopped would fill the disk",
                 "Choose a size that the disk has room for, as in: "
                 "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();"}};
    return std::nullopt;
}

const Publication &find_publication(const char *name) {
    const Publication *found = GetPublicationByName(name, true);
    if (!found)
        Obstacle{ERRCODE_UNDEFINED_OBJECT, psprintf("publication \"%s\" does not exist", name),
                 psprintf("Add the tables to it after this: CREATE PUBLICATION %s;", quote_identifier(name))}
            .raise();
    return *found;
}

Obstacle unpublished(const Publication &publication, Oid source) {
    const char kind = get_rel_relkind(source);
    if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
        return {ERRCODE_WRONG_OBJECT_TYPE, "only a table can be captured", compare_instead};
    const char *name = quote_identifier(publication.name);
    const char *table = pg::relation_sql(source);
    if (get_rel_persistence(source) != RELPERSISTENCE_PERMANENT)
        return unmet(source, "it is unlogged", psprintf("Run: ALTER TABLE %s SET LOGGED;", table));
    return unmet(source, psprintf("it is not in publication %s", name),
                 psprintf("Run: ALTER PUBLICATION %s ADD TABLE %s;", name, table));
}

Finding obstacle_in_rights(Oid source) {
    const char *table = pg::relation_sql(source);
    if (pg_class_aclcheck(source, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
        pg_attribute_aclcheck_all(source, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
        return {{ERRCODE_INSUFFICIENT_PRIVILEGE, psprintf("permission denied to capture %s", table),
                 psprintf("Have its owner run: GRANT SELECT ON %s TO %s;", table, current_role())}};
    if (check_enable_rls(source, InvalidOid, true) == RLS_ENABLED)
        return {{ERRCODE_INSUFFICIENT_PRIVILEGE,
                 psprintf("%s cannot be captured: the log ignores its row-level security", table),
                 psprintf("Track it without a publication, or have a superuser run: ALTER ROLE %s BYPASSRLS;",
                          current_role())}};
    return std::nullopt;
}

Finding obstacle_in_table(const Publication &publication, const snapshot::Run &run) {
    const snapshot::Plan &plan = run.plan();
    for (const Finding &found : {in_options(run.options(), plan.source.relid), in_storage(plan),
                                 in_publication(publication, plan), in_key(plan)})
        if (found)
            return found;
    if (const char *why = why_not_computable(plan))
        return unsupported(plan.source.relid, why);
    return std::nullopt;
}

} // namespace scd2::capture
