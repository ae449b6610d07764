#include "capture/captured_table.h"

#include "capture/replay.h"
#include "capture/requirements.h"
#include "pg/errors.h"
#include "pg/transaction.h"
#include "runlog/positions.h"
#include "snapshot/find/recent_rows.h"

namespace scd2::capture {
namespace {

using snapshot::Outcome;

int64 changes_in(const runlog::Counts &counts) {
    return counts.inserted + counts.updated + counts.deleted + counts.overwritten;
}

class TableRun {
public:
    TableRun(const CapturedTable &table, snapshot::Run &run)
        : table_(table), run_(run), plan_(run.plan()),
          definition(plan_.target.exists()
                         ? definition_signature(plan_) ^ hash_of_files(plan_.history().relid)
                         : 0) {}

    void note_gap(const char *why) const {
        run_.record.alerts.push_once("capture_gap");
        ereport(WARNING, errmsg("some changes of %s may be missing from its history", plan_.source.from_sql),
                errdetail_internal("%s A comparison has brought it up to date.", why));
    }

    // Returns whether the table is then up to date.
    bool apply_backlog(bool must_compare, snapshot::SourceRows &source, Outcome &outcome,
                       pg::Progress &progress) {
        must_compare |= log_is_incomplete();
        // The comparison would not see what a dry run leaves unwritten.
        if (must_compare && run_.options().dry_run)
            return false;
        if (const char *why = why_not_applicable()) {
            note_gap(why);
            return false;
        }
        const std::optional<Replayed> replayed =
            table_.backlog->empty() ? Replayed() : replay(source, outcome, progress);
        if (replayed && replayed->lost_changes > 0)
            note_gap("The log omits large values that are no longer to be found.");
        if (replayed && replayed->may_be_outdated) {
            run_.record.alerts.push_once("capture_gap");
            ereport(WARNING,
                    errmsg("some new versions of %s may have an outdated value in an untracked column",
                           plan_.history().sql),
                    errdetail("The log omits large values, and the source has replaced them since."),
                    errhint("Track the column, or give the source REPLICA IDENTITY FULL."));
        }
        must_compare |= !replayed || replayed->lost_changes > 0;
        if (must_compare)
            std::fill_n(outcome.updates_by_column, plan_.columns.size(), 0);
        if (!replayed || (must_compare && run_.options().dry_run))
            return false;

        const int64 live = table_.previous->fixed.live_keys;
        raise_alerts(outcome.impact, live);
        outcome.finder = "capture";
        outcome.impact.live = outcome.impact.live_in_scope = live;
        outcome.counts.unchanged = must_compare ? 0 : std::max<int64>(0, live - replayed->touched_keys);
        logged = outcome.counts;
        compares = must_compare;
        return !must_compare;
    }

private:
    bool log_is_incomplete() const {
        const Position &previous = *table_.previous;
        const Backlog &backlog = *table_.backlog;
        return previous.fabric.shape != table_.fabric.shape || previous.fixed.definition != definition ||
               TransactionIdIsValid(previous.fixed.doubts_until) || plan_.target.key_may_drift ||
               backlog.misses_changes || backlog.versions_removed || backlog.versions_written ||
               table_.written_here;
    }

    const char *why_not_applicable() const {
        const Position &previous = *table_.previous;
        const runlog::Memory &memory = plan_.target.memory;
        if (table_.backlog->empty())
            return nullptr;
        if (memory.trend.run_id != previous.fixed.run_id && memory.written_at > previous.fixed.run_at)
            return "A snapshot outside the job has recorded a later state.";
        if (previous.fabric.generation != table_.fabric.generation)
            return "Its generated columns have changed.";
        return why_unreadable(plan_, *table_.backlog);
    }

    // Nothing if the log holds a value that today's types do not take.
    std::optional<Replayed> replay(snapshot::SourceRows &source, Outcome &outcome,
                                   pg::Progress &progress) const {
        const Position &previous = *table_.previous;
        Backlog &backlog = *table_.backlog;
        const snapshot::Plan plan = with_dropped_columns(plan_, backlog);
        const Precedents precedents(plan,
                                    table_.fabric.has_holes_since(previous.fabric) ||
                                        TransactionIdIsValid(previous.fixed.doubts_until),
                                    !backlog.versions_written && !table_.written_here);
        Replayed replayed;
        const ErrorData *error = pg::catching(
            [&] {
                replayed = capture::replay(plan, source, backlog, precedents, run_.options().dry_run, outcome,
                                           progress);
            },
            [](const ErrorData &each) { return pg::is_data_error(each); });
        if (!error)
            return replayed;
        note_gap(psprintf("A logged change could not be applied: %s.", error->message));
        return std::nullopt;
    }

    // What the log says has happened, so a guard has nothing to protect.
    void raise_alerts(const snapshot::Impact &impact, int64 live) const {
        const snapshot::Options &options = run_.options();
        auto exceeds = [&](int64 keys, double ratio) {
            return static_cast<double>(std::min(keys, live)) > ratio * static_cast<double>(live);
        };
        if (exceeds(impact.deleted - impact.inserted, options.max_delete_ratio))
            run_.record.alerts.push_once("unusual_deletes");
        if (impact.updated >= table::least_keys &&
            exceeds(impact.updated, options.max_change_ratio.value_or(1)))
            run_.record.alerts.push_once("unusual_updates");
    }

    const CapturedTable &table_;
    snapshot::Run &run_;
    const snapshot::Plan &plan_;

public:
    const uint64 definition;
    runlog::Counts logged;
    bool compares = true;
};

} // namespace

std::optional<int64> CapturedTable::finish(snapshot::Run &run, TimestampTz clock, bool has_slot) {
    const snapshot::Plan &plan = run.plan();
    const std::optional<Obstacle> obstacle =
        publication ? obstacle_in_table(*publication, run) : std::nullopt;
    const bool goes_on = is_published && !obstacle && has_slot;
    TableRun table_run(*this, run);
    if (obstacle && is_published)
        ereport(WARNING, errcode(obstacle->sqlstate), errmsg_internal("%s", obstacle->message),
                errdetail("It is compared instead."), errhint("%s", obstacle->hint));
    if (previous || lost_position ||
        (plan.history().adopted && !plan.target.created && runlog::was_captured(plan.history()))) {
        if (!is_published || obstacle)
            table_run.note_gap(is_published ? "It can no longer be captured."
                                            : "It has left the publication.");
        else if (!previous)
            table_run.note_gap("The job's slot does not reach back to the previous run.");
    }
    if (goes_on)
        run.record.arguments =
            pg::NamedArguments{run.record.arguments}.with("publication", publication->name).json;

    auto apply = [&](snapshot::SourceRows &source, Outcome &outcome, pg::Progress &progress) {
        return table_run.apply_backlog(!goes_on, source, outcome, progress);
    };
    const snapshot::Feed feed(apply);
    const std::optional<int64> run_id = run.finish(clock, previous && !obstacle ? &feed : nullptr);

    const runlog::Counts &all = run.record.counts;
    const runlog::Counts &logged = table_run.logged;
    comparison_wrote = changes_in(all) > changes_in(logged);
    if (goes_on && run_id)
        next = {.history = plan.history().relid,
                .source = source,
                .definition = table_run.definition,
                .run_id = *run_id,
                .run_at = clock,
                .live_keys = table_run.compares ? changes_in(all) - all.deleted + all.unchanged -
                                                      (changes_in(logged) - logged.deleted)
                                                : previous->fixed.live_keys + all.inserted - all.deleted};
    return run_id;
}

} // namespace scd2::capture
