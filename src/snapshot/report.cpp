#include "snapshot/report.h"

namespace scd2::snapshot {
namespace {

void warn_of_doubling(const Definition &definition, const Impact &impact) {
    constexpr int64 many = 100;
    if (impact.updated >= many && impact.updated > impact.live / 2 && definition.tracks_added_column())
        ereport(
            WARNING,
            errmsg("a new column gave %lld of the %lld live keys of %s a new version",
                   static_cast<long long>(impact.updated), static_cast<long long>(impact.live),
                   definition.history().sql),
            errhint("on_new_column => 'fill' puts a new column's values into the open versions instead."));
}

} // namespace

void report(const Definition &definition, const Outcome &outcome, const Guards &guards, table::Run &run) {
    const Target &target = definition.target;
    run.created = target.created;
    run.counts = outcome.counts;
    run.undo = outcome.undo;
    run.finder = outcome.finder;
    run.schema_changes = target.schema_changes;

    warn_of_doubling(definition, outcome.impact);
    if (outcome.future_rows > 0) {
        run.alerts.push("future_rows");
        ereport(WARNING,
                errmsg("updated_at is more than max_future ahead of the clock in %lld rows, so the run time "
                       "dates them",
                       static_cast<long long>(outcome.future_rows)),
                errdetail("One has key %s.", outcome.first_future_key));
    }
    // A log that is read again is mostly stale by design.
    if (outcome.counts.stale > 0 && !definition.rules.is_log())
        run.alerts.push("stale_rows");
    if (guards.were_forced())
        run.alerts.push("forced");
    if (target.columns_changed)
        run.alerts.push("columns_changed");
    if (target.memory.definition && target.memory.definition != definition.hash) {
        run.alerts.push("definition_changed");
        ereport(NOTICE,
                errmsg("the definition of %s differs from the previous run's", definition.history().sql),
                errdetail("The source, strategy, tracked columns or deletion options changed."));
    }
}

table::Memory memory_after(const Definition &definition, const Outcome &outcome, const table::Run &run) {
    table::Memory memory = definition.target.memory;
    if (outcome.counts.wrote())
        memory.written_at = run.run_at;
    memory.source_columns = pg::names_of(definition.columns);
    memory.definition = definition.hash;
    memory.bookmark = outcome.bookmark;
    return memory;
}

} // namespace scd2::snapshot
