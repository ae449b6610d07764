// scd2_snapshot(): one run, from the call to the log.
#include "pg/transaction.h"
#include "snapshot/find.h"
#include "snapshot/foreign.h"
#include "snapshot/merge.h"
#include "snapshot/report.h"
#include "snapshot/shard_load.h"
#include "snapshot/shard_source.h"
#include "snapshot/write.h"
#include "table/extension.h"

namespace scd2::snapshot {
namespace {

// Everything that reads or writes rows, under one snapshot.
Outcome compare_and_write(const Call &call, const Definition &definition, const Queries &queries,
                          Guards &guards) {
    pg::Progress progress(definition.history().sql);
    SourceSide source(definition, queries.source);
    // Rows are read and written without a look at their types, and the user's functions have had their say.
    auto check_target = [&] {
        if (definition.target.exists() && definition.target.pending_renames.empty())
            definition.history().check_unaltered();
    };
    check_target();
    OpenSide *open = definition.target.created ? nullptr : pg::make<OpenSide>(definition, queries);
    RecentRows recent(definition, source, open);
    Candidates candidates(definition, source);
    Changes changes(definition, candidates, call.dry_run);
    Judge judge(definition, candidates, changes);

    Outcome outcome;
    TransactionId own_id = InvalidTransactionId;
    bool loads = can_load(definition, changes);
    if (loads)
        own_id = load(definition, source, candidates, judge, changes, progress);
    else if (load_on_workers(definition, changes, judge, progress))
        loads = true;
    else
        outcome.finder = find_candidates(definition, source, open, recent, candidates, progress);
    source.rows().end();
    if (open)
        open->rows().end();

    check_target();
    judge_candidates(definition, candidates, judge, progress);
    candidates.end();
    check_target();
    if (definition.target.key_may_drift)
        guards.check_key_drift(candidates.impact, definition.history().sql);
    guards.check_impact(candidates.impact, definition.history().sql);

    if (!call.dry_run && !loads)
        own_id = write_changes(definition, changes, progress);
    changes.end();
    if (!call.dry_run && definition.target.created)
        index_new_table(definition, progress);

    outcome.undo = changes.undo;
    outcome.counts = judge.counts;
    outcome.counts.unchanged += candidates.discarded.unchanged;
    outcome.counts.stale += candidates.discarded.stale;
    outcome.impact = candidates.impact;
    outcome.future_rows = judge.future_rows;
    outcome.first_future_key = judge.first_future_key;
    outcome.fallen_rows = judge.fallen_rows;
    outcome.updates_by_column = judge.updates_by_column;
    outcome.bookmark =
        recent.bookmark(candidates.impact.source_rows, candidates.open_count + changes.opened(),
                        outcome.counts.stale, own_id);
    return outcome;
}

// Returns the run's id, unless it is a dry run.
std::optional<int64> take_snapshot(FunctionCallInfo arguments, table::Run &run) {
    const Call call = read_call(pg::Arguments(arguments));
    Guards guards(call);

    const Oid relid = lock_target(call);
    const std::optional<TimestampTz> remote_snapshot = earliest_remote_snapshot(call);
    const Source source = open_source(call);
    Definition definition = define(call, source, prepare_target(relid, call, source, guards));
    const Queries queries = Queries::plan(definition);
    check_remote_snapshot(remote_snapshot, definition, queries);

    // Both the snapshot and the clock must postdate every wait for a lock.
    Outcome outcome;
    pg::with_new_snapshot([&] {
        queries.check_snapshot();
        run.run_at = set_run_time(definition, call);
        across_nodes(definition, queries,
                     [&] { outcome = compare_and_write(call, definition, queries, guards); });
    });

    report(definition, outcome, guards, run);
    if (call.dry_run)
        return std::nullopt;
    run.arguments = table::arguments_of(arguments);
    return table::record(definition.history(), run, memory_after(definition, outcome, run));
}

} // namespace
} // namespace scd2::snapshot

SQL_FUNCTION(scd2_snapshot) {
    using namespace scd2;
    table::Extension::current();
    table::Run run;
    std::optional<int64> run_id;
    // Only the run's numbers outlive the connection.
    pg::with_spi([&] {
        run = table::Run();
        run_id = snapshot::take_snapshot(fcinfo, run);
    });

    auto *duration = pg::make<Interval>();
    duration->time = GetCurrentTimestamp() - run.started_at;
    const table::Counts &counts = run.counts;
    std::array values{Int64GetDatum(run_id.value_or(0)), TimestampTzGetDatum(run.run_at),
                      BoolGetDatum(run.created),         Int64GetDatum(counts.inserted),
                      Int64GetDatum(counts.updated),     Int64GetDatum(counts.deleted),
                      Int64GetDatum(counts.overwritten), Int64GetDatum(counts.unchanged),
                      Int64GetDatum(counts.stale),       IntervalPGetDatum(duration)};
    std::array<bool, values.size()> nulls{!run_id};
    TupleDesc columns;
    get_call_result_type(fcinfo, nullptr, &columns);
    PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values.data(), nulls.data())));
}
