#include "snapshot/outcome.h"
#include "table/adopt.h"

namespace scd2::snapshot {
namespace {

void warn_of_doubling(const Plan &plan, const Impact &impact) {
    constexpr int64 many = 100;
    if (impact.updated >= many && impact.updated > impact.live / 2 && plan.tracks_added_column())
        ereport(
            WARNING,
            errmsg("a new column gave %lld of the %lld live keys of %s a new version",
                   static_cast<long long>(impact.updated), static_cast<long long>(impact.live),
                   plan.history().sql),
            errhint("on_new_column => 'fill' puts a new column's values into the open versions instead."));
}

// The column that by itself gave nearly every key a version, if there is just one.
const char *restless_column(const Plan &plan, const Outcome &outcome) {
    pg::Strings found;
    for (int column = 0; column < plan.columns.size(); column++)
        if (table::is_nearly_all(outcome.updates_by_column[column], outcome.impact.live_in_scope) &&
            !plan.target.evolution.fits[column].added)
            found.push(plan.columns[column].name);
    return found.size() == 1 ? found[0] : nullptr;
}

void warn_of_blocked_widening(const Plan &plan, runlog::Run &run) {
    for (const table::Fit &fit : plan.target.evolution.fits)
        if (fit.blockers) {
            run.alerts.push_once("widening_blocked");
            ereport(
                WARNING,
                errmsg("column \"%s\" of %s cannot be widened, so a run will fail once a value does not fit",
                       fit.stored.name, plan.history().sql),
                errdetail("These depend on its type: %s.", fit.blockers),
                errhint("%s", table::blockers_hint));
        }
}

} // namespace

void report(const Plan &plan, const Outcome &outcome, const Guards &guards, runlog::Run &run) {
    const Target &target = plan.target;
    run.created = target.created;
    run.counts = outcome.counts;
    run.undo = outcome.undo;
    run.finder = outcome.finder;
    run.schema_changes = target.schema_changes;

    warn_of_doubling(plan, outcome.impact);
    warn_of_blocked_widening(plan, run);
    if (const char *column = restless_column(plan, outcome)) {
        run.alerts.push_once("unusual_updates");
        ereport(
            WARNING,
            errmsg("column \"%s\" alone gave nearly every key of %s a new version", column,
                   plan.history().sql),
            errhint("If it changes with every load, use the check strategy and name it in untracked_cols."));
    }
    if (outcome.fallen_rows > 0)
        ereport(WARNING,
                errmsg("updated_at fell in %lld changed rows", static_cast<long long>(outcome.fallen_rows)),
                errdetail("They are recorded as changes."),
                errhint("Check whether an old load was run again."));
    if (outcome.future_rows > 0) {
        run.alerts.push("future_rows");
        ereport(WARNING,
                errmsg("updated_at is more than max_future ahead of the clock in %lld rows, so the run time "
                       "dates them",
                       static_cast<long long>(outcome.future_rows)),
                errdetail("One has key %s.", outcome.first_future_key));
    }
    if (outcome.counts.late > 0)
        run.alerts.push("late_rows");
    if (outcome.counts.stale + outcome.fallen_rows > 0)
        run.alerts.push("stale_rows");
    if (guards.passed_small_deletion)
        run.alerts.push("unusual_deletes");
    if (guards.was_forced)
        run.alerts.push("forced");
    if (target.columns_changed)
        run.alerts.push("columns_changed");
    if (target.memory.definition && target.memory.definition != plan.hash) {
        run.alerts.push("definition_changed");
        ereport(NOTICE, errmsg("the definition of %s differs from the previous run's", plan.history().sql),
                errdetail("The source, strategy, tracked columns or deletion options changed."));
    }
}

runlog::Memory memory_after(const Plan &plan, const Outcome &outcome, const runlog::Run &run) {
    runlog::Memory memory = plan.target.memory;
    if (outcome.counts.wrote())
        memory.written_at = std::max(memory.written_at, std::optional(run.run_at));
    // An old extract says nothing of the columns that the source has now.
    if (!plan.backfills || memory.source_columns.empty()) {
        memory.source_columns = pg::names_of(plan.columns);
        memory.source_origins = plan.source.origins;
    }
    memory.observed_at = std::max(memory.observed_at, std::optional(run.run_at));
    if (!memory.observed_since)
        memory.observed_since = plan.target.created ? DT_NOBEGIN
                                : plan.backfills    ? std::max(run.started_at, *memory.observed_at)
                                                    : run.run_at;
    memory.events = plan.events;
    memory.events.had_rows = plan.remembers_events && table::has_rows(plan.history());
    // An empty source shows nothing about its keys.
    const bool unproven = plan.target.key_may_drift && outcome.impact.source_rows == 0;
    memory.key_types = unproven ? runlog::unproven_key : plan.target.key_types;
    memory.definition = plan.hash;
    memory.bookmark = outcome.bookmark;
    return memory;
}

} // namespace scd2::snapshot
