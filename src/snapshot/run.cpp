#include "snapshot/run.h"

#include "pg/transaction.h"
#include "snapshot/decide/merge.h"
#include "snapshot/find/finder.h"
#include "snapshot/late/event_names.h"
#include "snapshot/late/late.h"
#include "snapshot/queries.h"
#include "snapshot/write.h"
#include "table/cluster.h"

namespace scd2::snapshot {
namespace {

runlog::UndoRecord *begin_undo_record(const Plan &plan) {
    auto *undo = pg::make<runlog::UndoRecord>(plan.history(), plan.key(),
                                              plan.run_time_is_clock ? std::optional(plan.rules.run_time)
                                                                     : std::nullopt);
    if (plan.rules.strategy == Strategy::timestamp)
        undo->compared_columns = pg::names_of(plan.columns);
    for (const pg::Expression &entry : plan.tracked)
        for (int position : entry.columns_used())
            undo->compared_columns.push_once(plan.columns[position].name);
    undo->overwritable = plan.overwritable.map([&](int column) { return plan.columns[column]; });
    undo->event_columns = columns_in_event_names(plan);
    undo->forgets_events = plan.remembers_events && !plan.has_events && !plan.target.created;
    if (plan.target.evolution.adds_tombstones && !plan.target.created)
        undo->add_all_ids();
    return undo;
}

// Rows are read and written without a look at their types, and a function in the source can alter the table.
void check_unaltered(const Plan &plan) {
    if (plan.target.exists() && plan.target.pending_renames.empty())
        plan.history().check_unaltered();
}

// A dry run's table may not be there yet.
store::Shape whole_shape(const Plan &plan) {
    return plan.target.exists() ? store::Shape::whole(plan.history(), plan.columns)
                                : store::Shape{plan.columns};
}

int64 count_live_keys(const table::History &history) {
    pg::Result count{};
    table::cluster().with_fixed_settings(history, [&] {
        count = pg::run(psprintf("SELECT count(*) FROM %s WHERE %s AND NOT %s", history.sql,
                                 history.is_open_sql(), history.is_tombstone_sql()));
    });
    return count.number(0, 0).value_or(0);
}

// Returns the finder's name. A new table and a backfill need every row, and so no finder.
const char *find(const Plan &plan, SourceRows &source, OpenVersions *open, const RecentRows &recent,
                 Candidates &candidates, pg::Progress &progress) {
    for (const Finder &finder : finders)
        if (open && finder.find({plan, source, *open, recent, candidates, progress}))
            return candidates.workers > 0 ? psprintf("%s, in parallel", finder.name) : finder.name;
    progress.begin("reading the source");
    source.scan([&](exec::Row &row) {
        progress.count_row();
        candidates.add(source, row);
    });
    candidates.impact.source_rows = candidates.source_rows.size();
    return nullptr;
}

} // namespace

Run::Run(const pg::NamedArguments &arguments)
    : record{.arguments = arguments.json}, options_(read_options(arguments)), guards_(options_) {
    const Oid relid = lock_target(options_);
    const std::optional<TimestampTz> remote_snapshot = earliest_remote_snapshot(options_);
    const Source source = open_source(options_);
    plan_ = make_plan(options_, source, prepare_target(relid, options_, source, guards_));
    guard_tracked_table(plan_, options_, guards_);
    queries_ = Queries::of(plan_);
    check_remote_snapshot(remote_snapshot, plan_, *queries_);
}

std::optional<int64> Run::finish(TimestampTz clock, const Feed *feed) {
    queries_->check_snapshot();
    set_run_time(plan_, options_, clock);
    plan_events(plan_, options_);
    record.run_at = plan_.run_at;
    Outcome outcome;
    table::cluster().with_callers_settings(plan_.history(), plan_.source.relations,
                                           queries_->open ? queries_->open->plan()->relationOids : NIL,
                                           [&] { outcome = feed_or_compare(feed); });
    report(plan_, outcome, guards_, record);
    if (options_.dry_run)
        return std::nullopt;
    return runlog::record(plan_.history(), record, memory_after(plan_, outcome, record));
}

Outcome Run::feed_or_compare(const Feed *feed) {
    pg::Progress progress(plan_.history().sql);
    SourceRows source(plan_, queries_->source, extract);
    check_unaltered(plan_);
    auto blank = [&] {
        return Outcome{.undo = options_.dry_run ? nullptr : begin_undo_record(plan_),
                       .updates_by_column = pg::allocate<int64>(plan_.columns.size())};
    };
    Outcome outcome = blank();
    if (!feed)
        compare_and_write(source, outcome, progress);
    else if ((*feed)(source, outcome, progress))
        source.rows().end();
    else {
        const char *fed = outcome.finder;
        if (!fed)
            outcome = blank();
        pg::seeing_own_writes([&] { compare_and_write(source, outcome, progress); });
        if (fed)
            outcome.finder = psprintf("%s, %s", fed, outcome.finder);
    }
    return outcome;
}

TransactionId Run::decide_and_write(Candidates &candidates, store::Edits &edits, Outcome &outcome,
                                    pg::Progress &progress) {
    const Plan &plan = plan_;
    const table::History &history = plan.history();
    check_unaltered(plan);
    store::Edits *rewrites = nullptr;
    if (plan.rules.is_log() || plan.backfills) {
        rewrites = pg::make<store::Edits>(history, plan.key(), whole_shape(plan),
                                          store::Edits::Shards::unlocked, options_.dry_run);
        if (outcome.undo)
            outcome.undo->watch(*rewrites, true);
    }
    if (plan.rules.is_log()) {
        // Nothing else about a log has a use for this count, which costs a scan.
        if (!plan.target.created &&
            (options_.max_change_ratio || plan.target.key_may_drift || plan.tracks_added_column()))
            candidates.impact.live = candidates.impact.live_in_scope = count_live_keys(history);
        decide_log(plan, candidates, edits, *rewrites, outcome, progress);
    } else if (plan.backfills)
        decide_backfill(plan, candidates, *rewrites, outcome, progress);
    else
        decide(plan, candidates, edits, outcome, progress);
    outcome.open_count += candidates.open_count;
    candidates.end();

    check_unaltered(plan);
    if (plan.target.key_may_drift)
        guards_.check_key_drift(outcome.impact, history.sql);
    guards_.check_impact(outcome.impact, history.sql);
    if (rewrites) {
        write(plan, *rewrites, progress);
        rewrites->end();
    }
    return write(plan, edits, progress);
}

void Run::compare_and_write(SourceRows &source, Outcome &outcome, pg::Progress &progress) {
    const Plan &plan = plan_;
    OpenVersions *open =
        plan.target.created || plan.backfills ? nullptr : pg::make<OpenVersions>(plan, *queries_);
    const RecentRows recent(plan, source, open);
    store::Edits edits(plan.history(), plan.key(), {plan.columns}, store::Edits::Shards::unlocked,
                       options_.dry_run);
    if (outcome.undo && !plan.target.created)
        outcome.undo->watch(edits, false);
    auto loads = [&](const Finder &finder) { return finder.load && finder.load(plan, outcome, progress); };

    TransactionId own_id = InvalidTransactionId;
    bool has_open_count = true;
    if (plan.loads_row_by_row() && store::can_write_heap(edits))
        own_id = load(plan, source, edits, outcome, progress);
    else if (plan.loads_row_by_row() && std::ranges::any_of(finders, loads))
        source.rows().end();
    else {
        Candidates candidates(plan, source);
        outcome.finder = find(plan, source, open, recent, candidates, progress);
        has_open_count = candidates.has_open_count;
        source.rows().end();
        if (open)
            open->rows.end();
        own_id = decide_and_write(candidates, edits, outcome, progress);
    }
    edits.end();
    if (plan.target.created && !options_.dry_run) {
        check_unaltered(plan);
        index_new_table(plan, progress);
    }
    if (!plan.backfills && has_open_count)
        outcome.bookmark = recent.bookmark(outcome.impact.source_rows, outcome.open_count,
                                           plan.rules.is_log() ? 0 : outcome.counts.stale, own_id);
}

} // namespace scd2::snapshot
