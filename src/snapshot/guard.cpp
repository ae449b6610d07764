#include "snapshot/guard.h"

#include "pg/spi.h"
#include "table/adopt.h"

extern "C" {
#include "catalog/partition.h"
}

namespace scd2::snapshot {
namespace {

long long count(int64 keys) {
    return keys;
}

bool exceeds(int64 part, int64 whole, double ratio) {
    return part >= table::least_keys && static_cast<double>(part) / static_cast<double>(whole) > ratio;
}

// The relations from which a materialized view was filled, through other views too. They are not locked.
pg::Result relations_behind(Oid view) {
    pg::Result behind{};
    pg::with_fixed_settings([&] {
        behind = pg::run(R"(
            WITH RECURSIVE behind (relid) AS (
                VALUES ($1)
                UNION
                SELECT CASE d.refclassid WHEN 'pg_class'::regclass THEN d.refobjid ELSE t.typrelid END
                FROM behind
                JOIN pg_rewrite r ON r.ev_class = relid AND r.ev_type = '1'
                JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
                LEFT JOIN pg_type t ON d.refclassid = 'pg_type'::regclass AND t.oid = d.refobjid)
            SELECT relid FROM behind WHERE relid <> 0)",
                         {view});
    });
    return behind;
}

// The history table that the relation is, or is a partition of, unless that is `target`.
Oid other_history(Oid relid, Oid target) {
    List *ancestors = get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL;
    Oid whole = ancestors ? llast_oid(ancestors) : relid;
    return whole != target && table::is_history_table(whole) ? whole : InvalidOid;
}

Oid history_read_through(Oid relid, Oid target) {
    if (get_rel_relkind(relid) != RELKIND_MATVIEW)
        return other_history(relid, target);
    pg::Result behind = relations_behind(relid);
    for (int64 row = 0; row < behind.count; row++)
        if (Oid history = other_history(DatumGetObjectId(behind.value(row, 0).value_or(0)), target))
            return history;
    return InvalidOid;
}

} // namespace

void Guards::check_new_name(const RangeVar *name) {
    if (Oid namesake = table::find_namesake(name); OidIsValid(namesake))
        trip(psprintf("new table %s differs from history table %s only in letter case",
                      quote_qualified_identifier(name->schemaname, name->relname),
                      pg::relation_sql(namesake)),
             "To go on with the existing history, write its name as shown.");
}

void Guards::check_source_is_no_history(List *relations, Oid target) {
    ListCell *cell;
    foreach (cell, relations) {
        Oid relid = history_read_through(lfirst_oid(cell), target);
        if (!OidIsValid(relid))
            continue;
        const char *message = psprintf("the source reads history table %s", pg::relation_sql(relid));
        const char *hint = "A snapshot of a snapshot misdates changes; scd2_join() combines two histories.";
        if (OidIsValid(target))
            ereport(WARNING, errmsg_internal("%s", message), errhint("%s", hint));
        else
            trip(message, hint);
        return;
    }
}

void Guards::check_key_drift(const Impact &impact, const char *table) {
    // Each other row accounts for at most one live key.
    const int64 absent = impact.live_in_scope - (impact.source_rows - impact.unknown_rows);
    if (impact.inserted >= table::least_keys && exceeds(impact.unknown_rows, impact.source_rows, 0.5) &&
        absent > impact.live_in_scope / 2)
        trip(psprintf("%lld keys are new to %s, while %lld of its %lld live keys are absent",
                      count(impact.inserted), table, count(absent), count(impact.live_in_scope)),
             "Check that the key still reads as it is stored: a new type can change its text, as from 7 to "
             "7.00. If so, cast its columns back in the source query.");
}

void Guards::check_impact(const Impact &impact, const char *table) {
    // A queue or a table of sessions drains every day, and must not stop a job.
    constexpr int64 small_deletion = 100;
    if (options_.job && impact.deleted < small_deletion)
        passed_small_deletion = static_cast<double>(impact.deleted) >
                                options_.max_delete_ratio * static_cast<double>(impact.live_in_scope);
    else if (impact.source_rows == 0 && impact.deleted > 0 && options_.max_delete_ratio < 1)
        trip(psprintf("the source is empty, which would delete all %lld live keys of %s",
                      count(impact.deleted), table),
             "Check that its load has finished.");
    else if (exceeds(impact.deleted, impact.live_in_scope, options_.max_delete_ratio))
        trip(psprintf("the run would delete %lld of the %lld live keys of %s, above max_delete_ratio %g",
                      count(impact.deleted), count(impact.live_in_scope), table, options_.max_delete_ratio),
             options_.deleted_when
                 ? "Check that the source is complete, and that deleted_when means what it did."
                 : "Check that the source is complete; for a partial extract, give delete_scope.");
    if (options_.max_change_ratio && exceeds(impact.updated, impact.live, *options_.max_change_ratio))
        trip(psprintf("the run would update %lld of the %lld live keys of %s, above max_change_ratio %g",
                      count(impact.updated), count(impact.live), table, *options_.max_change_ratio),
             "Check the source; a column that always changes belongs in untracked_cols.");
}

} // namespace scd2::snapshot
