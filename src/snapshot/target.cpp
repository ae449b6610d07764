#include "snapshot/target.h"

#include "pg/compat.h"
#include "table/adopt.h"
#include "table/cluster.h"
#include "table/lock.h"
#include "table/views/upkeep.h"

extern "C" {
#include "catalog/heap.h"
#include "common/hashfn.h"
#include "storage/lmgr.h"
}

namespace scd2::snapshot {
namespace {

void check_names_are_free(const Source &source, const table::History &history) {
    for (const pg::Column &column : source.columns) {
        bool is_meta = history.layout.meta.contains(column.name);
        if (is_meta || SystemAttributeByName(column.name))
            ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
                    errmsg("source column \"%s\" is named like a %s column", column.name,
                           is_meta ? "meta" : "system"),
                    errhint("Rename it or leave it out in the source query."));
    }
}

void require_ownership(const table::History &history, const char *purpose) {
    if (!pg::owns_relation(history.relid))
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("must be owner of %s to %s", history.sql, purpose),
                errhint("Have the table's owner make this call once."));
}

// A job holds the locks of many tables, so it must not wait for another. It starts over instead.
void lock_to_alter(const table::History &history, const Options &options, const char *purpose) {
    require_ownership(history, purpose);
    if (options.job && !ConditionalLockRelationOid(history.relid, AccessExclusiveLock))
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("could not lock %s to %s", history.sql, purpose));
}

void warn_of_stored_exclusions(const Target &target, const Source &source) {
    const pg::Strings &previous = target.memory.source_columns;
    for (const char *name : source.excluded)
        if (pg::find_column(target.history.all_columns, name) >= 0 &&
            (previous.empty() || pg::contains(previous, name)))
            ereport(
                WARNING,
                errmsg("%s already has the excluded column %s", target.history.sql, quote_identifier(name)),
                errdetail("Its stored values stay until you drop the column or erase them."));
}

// Without the previous run's word, any stored column may have come from the source.
pg::Strings removed_columns(const Target &target, const Source &source) {
    pg::Strings stored = pg::names_of(target.history.columns());
    pg::Strings removed;
    for (const char *name : target.memory.source_columns.empty() ? stored : target.memory.source_columns)
        if (pg::find_column(source.columns, name) < 0 && pg::contains(stored, name))
            removed.push(name);
    return removed;
}

void review_column_changes(Target &target, const Options &options, const Source &source, Guards &guards) {
    pg::Strings added;
    for (const table::Fit &fit : target.evolution.fits)
        if (fit.added)
            added.push(fit.source.name);
    if (!added.empty() && options.on_new_column == OnNewColumn::error)
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("the source has columns that %s lacks: %s", target.history.sql, pg::join(added)),
            errhint("Leave them out of the source, or run once with on_new_column => 'version' or 'fill'."));

    pg::Strings removed = removed_columns(target, source);
    if (!added.empty() && !removed.empty() && !guard_against_renames(target, source, removed, guards) &&
        added.size() + removed.size() == 2)
        ereport(WARNING,
                errmsg("the source lost column %s and gained column %s", quote_identifier(removed[0]),
                       quote_identifier(added[0])),
                errdetail("They are kept as two columns."));
    target.schema_changes.append(target.evolution.changes);
    if (!target.memory.source_columns.empty())
        for (const char *name : removed)
            target.schema_changes.push(psprintf("the source lost %s", quote_identifier(name)));
    target.columns_changed = target.schema_changes.size() > int{target.evolution.adds_tombstones};
}

void follow_renames(Target &target, const Options &options, const Source &source) {
    table::History &history = target.history;
    const pg::Vec<Rename> renames = find_renames(history, target.memory, source);
    for (const Rename &rename : renames) {
        const char *change = psprintf("%s to %s", quote_identifier(rename.from), quote_identifier(rename.to));
        target.schema_changes.push(psprintf("renamed %s", change));
        if (options.dry_run) {
            history.all_columns[pg::find_column(history.all_columns, rename.from)].name = rename.to;
            target.pending_renames.push(rename);
            continue;
        }
        lock_to_alter(history, options, "rename its columns");
        pg::run(psprintf("ALTER TABLE %s RENAME COLUMN %s", history.sql, change));
        history = table::History::describe(history.relid, options.layout);
    }
}

// The key names its columns as the table does, which in a dry run is by their old names.
table::Key resolve_key(const Target &target, const Options &options, const Source &source) {
    const table::History &history = target.history;
    const pg::Columns columns = target.evolution.stored();
    const char *list =
        options.layout.key || !target.created ? options.layout.key : primary_key_of(source.relid);
    return table::Key::resolve(history.layout, list, columns, source.alias, history.sql,
                               columns.map([&](pg::Column column) {
                                   column.name = target.stored_name(column.name);
                                   return column;
                               }));
}

// Versions that lack a part of the key would never be found again.
void check_key_is_stored(const Target &target, const Source &source) {
    const table::History &history = target.history;
    for (int column : target.key.columns_used()) {
        const char *name = source.columns[column].name;
        auto given = [&] {
            return table::has_values(psprintf("%s AS %s", source.from_sql, quote_identifier(source.alias)),
                                     name);
        };
        const bool added = target.evolution.fits[column].added;
        if ((added || !table::has_values(history.sql, name)) && table::has_rows(history) &&
            (added || given()))
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("key column \"%s\" is %s %s", name, added ? "missing from" : "NULL throughout",
                           history.sql),
                    errhint("Take the table over by the key that it has had so far. Then change that with "
                            "scd2_alter(), giving key and fill_from."));
    }
}

// Names, unlike OIDs, survive a dump.
void review_key_types(Target &target) {
    bool retyped = false;
    uint64 hash = 1;
    for (int column : target.key.columns_used()) {
        const table::Fit &fit = target.evolution.fits[column];
        const char *type = pg::type_sql(fit.source.type, fit.source.typmod);
        hash = hash_bytes_extended(reinterpret_cast<const unsigned char *>(type), strlen(type), hash);
        retyped |= fit.retyped;
    }
    target.key_types = hash;
    target.key_may_drift = retyped || target.memory.key_types.value_or(hash) != target.key_types;
}

void create(Target &target, const Options &options, const Source &source) {
    target.history.relid = table::create_table(options.target, target.history);
    table::cluster().place_new_table(target.history.relid, target.key, source.query_sql());
    table::adopt(target.history, target.key);
}

void bring_up_to_date(Target &target, const Options &options) {
    table::History &history = target.history;
    if (!target.evolution.alterations.empty()) {
        lock_to_alter(history, options, "change its columns");
        table::evolve(history, target.key, target.evolution);
        history = table::History::describe(history.relid, options.layout);
    }
    bool takeover = !history.adopted;
    if (takeover || target.evolution.adds_tombstones ||
        (table::has_inherited_layout(history.relid) && pg::owns_relation(history.relid)))
        table::adopt(history, target.key);
    else
        table::ensure_replica_identity(history);
    target.open_indexes = table::ensure_open_indexes(history, target.key);
    if (takeover) {
        table::ensure_lookup_index(history, target.key);
        target.schema_changes.push("took the table over");
    }
}

} // namespace

const char *Target::stored_name(const char *name) const {
    for (const Rename &rename : pending_renames)
        if (pg::same(rename.to, name))
            return rename.from;
    return name;
}

Oid lock_target(const Options &options) {
    Oid relid =
        table::lock_by_name(options.target, options.dry_run ? ACL_NO_RIGHTS : ACL_INSERT | ACL_UPDATE);
    // If dbt's times are numbers, the source is refused too, but only the table's hint covers both.
    if (OidIsValid(relid) && !table::has_layout(relid))
        table::History::describe(relid, options.layout);
    return relid;
}

Target prepare_target(Oid relid, const Options &options, const Source &source, Guards &guards) {
    Target target;
    table::History &history = target.history;
    target.created = !OidIsValid(relid);
    if (target.created) {
        history = table::History::planned(
            quote_qualified_identifier(options.target->schemaname, options.target->relname), options.layout);
        history.set_time_type(source.time_type(), options.layout);
        guards.check_new_name(options.target);
    } else {
        history = table::History::describe(relid, options.layout);
        table::check_sees_all_rows(relid);
        if (history.adopted)
            target.memory = runlog::recall(history, !options.dry_run);
        else {
            if (!options.dry_run)
                require_ownership(history, "take it over");
            table::check_nothing_to_guess(history, options.layout);
            target.memory.key_types = runlog::unproven_key;
        }
    }
    guards.check_source_is_no_history(source.relations, relid);
    check_names_are_free(source, history);

    follow_renames(target, options, source);
    target.evolution = table::plan_evolution(
        history, source.columns, {options.hard_deletes == HardDeletes::new_record, options.keep_enums});
    target.key = resolve_key(target, options, source);
    table::cluster().check_key(history, target.key);
    review_key_types(target);
    if (!target.created) {
        if (!history.adopted)
            check_key_is_stored(target, source);
        warn_of_stored_exclusions(target, source);
        review_column_changes(target, options, source, guards);
    }
    if (options.dry_run)
        return target;
    const bool is_new = !history.adopted;
    if (target.created)
        create(target, options, source);
    else
        bring_up_to_date(target, options);
    table::keep_views(history, is_new);
    return target;
}

} // namespace scd2::snapshot
