#include "snapshot/target.h"

#include "pg/versions.h"
#include "snapshot/shard_source.h"
#include "table/adopt.h"
#include "table/lock.h"
#include "table/shards.h"

extern "C" {
#include "catalog/heap.h"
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

// Without the previous run's word, any stored column may have come from the source.
pg::Strings removed_columns(const Target &target, const Source &source) {
    pg::Strings stored = pg::names_of(target.history.columns());
    pg::Strings removed;
    for (const char *name : target.memory.source_columns.empty() ? stored : target.memory.source_columns)
        if (pg::find_column(source.columns, name) < 0 && pg::contains(stored, name))
            removed.push(name);
    return removed;
}

void review_column_changes(Target &target, const Call &call, const Source &source) {
    pg::Strings added;
    for (const table::Fit &fit : target.evolution.fits)
        if (fit.added)
            added.push(fit.source.name);
    if (!added.empty() && call.on_new_column == OnNewColumn::error)
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("the source has columns that %s lacks: %s", target.history.sql, pg::join(added)),
            errhint("Leave them out of the source, or run once with on_new_column => 'version' or 'fill'."));

    pg::Strings removed = removed_columns(target, source);
    if (added.size() == 1 && removed.size() == 1) {
        const char *table = target.history.sql;
        const char *old_name = quote_identifier(removed[0]);
        const char *new_name = quote_identifier(added[0]);
        ereport(
            WARNING, errmsg("the source lost column %s and gained column %s", old_name, new_name),
            errdetail("They are kept as two columns."),
            errhint(
                "If it was a rename, take this run back, drop any column %s, and do: ALTER TABLE %s RENAME "
                "COLUMN %s TO %s;",
                new_name, table, old_name, new_name));
    }

    target.schema_changes.append(target.evolution.changes);
    if (!target.memory.source_columns.empty())
        for (const char *name : removed)
            target.schema_changes.push(psprintf("the source lost %s", quote_identifier(name)));
    target.columns_changed = target.schema_changes.size() > int{target.evolution.adds_tombstones};
}

void create(Target &target, const Call &call, const Source &source) {
    target.history.relid = table::create_table(call.target, target.history);
    distribute_like_source(target, source);
    table::adopt(target.history, target.key);
}

void bring_up_to_date(Target &target, const Call &call) {
    table::History &history = target.history;
    if (!target.evolution.alterations.empty()) {
        require_ownership(history, "change its columns");
        table::evolve(history, target.key, target.evolution);
        history = table::History::describe(history.relid, call.layout);
    }
    bool takeover = !history.adopted;
    if (takeover || target.evolution.adds_tombstones)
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

Oid lock_target(const Call &call) {
    return table::lock_by_name(call.target, call.dry_run ? ACL_NO_RIGHTS : ACL_INSERT | ACL_UPDATE);
}

Target prepare_target(Oid relid, const Call &call, const Source &source, Guards &guards) {
    Target target;
    table::History &history = target.history;
    target.created = !OidIsValid(relid);
    if (target.created) {
        history = table::History::planned(
            quote_qualified_identifier(call.target->schemaname, call.target->relname), call.layout);
        history.set_time_type(source.time_type(), call.layout);
        guards.check_new_name(call.target);
    } else {
        history = table::History::describe(relid, call.layout);
        table::check_sees_all_rows(relid);
        if (history.adopted)
            target.memory = table::recall(history, !call.dry_run);
        else {
            if (!call.dry_run)
                require_ownership(history, "take it over");
            table::check_nothing_to_guess(history, call.layout);
        }
    }
    guards.check_source_is_no_history(source.relations, relid);
    check_names_are_free(source, history);

    target.evolution =
        table::plan_evolution(history, source.columns, call.hard_deletes == HardDeletes::new_record);
    target.key = table::Key::resolve(history.layout, call.layout.key, target.evolution.stored(), source.alias,
                                     history.sql);
    table::check_distribution(history, target.key);
    if (!target.created)
        review_column_changes(target, call, source);

    if (call.dry_run)
        return target;
    if (target.created)
        create(target, call, source);
    else
        bring_up_to_date(target, call);
    return target;
}

} // namespace scd2::snapshot
