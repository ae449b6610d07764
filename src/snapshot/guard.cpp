#include "snapshot/guard.h"

#include "table/adopt.h"

namespace scd2::snapshot {
namespace {

// Ratios of fewer keys mean little.
constexpr int64 least_keys = 100;

bool exceeds(int64 part, int64 whole, double ratio) {
    return part >= least_keys && static_cast<double>(part) / static_cast<double>(whole) > ratio;
}

} // namespace

void Guards::trip(const char *message, const char *hint) {
    if (call_.force)
        forced_ = true;
    else
        ereport(call_.dry_run ? WARNING : ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
                errmsg_internal("%s", message), errhint("%s If this is intended, pass force => true.", hint));
}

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
        Oid relid = lfirst_oid(cell);
        if (relid == target || !table::is_history_table(relid))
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

void Guards::check_impact(const Impact &impact, const char *table) {
    auto count = [](int64 keys) { return static_cast<long long>(keys); };
    if (impact.source_rows == 0 && impact.missing > 0 && call_.max_delete_ratio < 1)
        trip(psprintf("the source is empty, which would delete all %lld live keys of %s",
                      count(impact.missing), table),
             "Check that its load has finished.");
    else if (exceeds(impact.missing, impact.live_in_scope, call_.max_delete_ratio))
        trip(psprintf("the run would delete %lld of the %lld live keys of %s, above max_delete_ratio %g",
                      count(impact.missing), count(impact.live_in_scope), table, call_.max_delete_ratio),
             "Check that the source is complete; for a partial extract, give delete_scope.");
    if (call_.max_change_ratio && exceeds(impact.updated, impact.live, *call_.max_change_ratio))
        trip(psprintf("the run would update %lld of the %lld live keys of %s, above max_change_ratio %g",
                      count(impact.updated), count(impact.live), table, *call_.max_change_ratio),
             "Check the source; a column that always changes belongs in untracked_cols.");
}

} // namespace scd2::snapshot
