// An extract that turned up late. Its state holds until the table's next observation, and what was stored
// goes on from there.
//
//     observed   at 1: a    at 5: a         stored     a from 1
//     backfill        at 3: b               settled    a from 1    b from 3    a from 5
#include "snapshot/decide/winners.h"
#include "snapshot/late/late.h"
#include "snapshot/late/past_edit.h"
#include "store/scan.h"

namespace scd2::snapshot {
namespace {

class Backfill {
public:
    Backfill(const Plan &plan, const SourceFields &fields, store::Edits &edits, Outcome &outcome,
             store::VersionSort &versions)
        : plan_(plan), fields_(fields), edits_(edits), outcome_(outcome), comparer_(plan),
          time_(plan.rules.run_time) {
        const runlog::Memory &memory = plan.target.memory;
        const pg::TimeScale &scale = plan.history().scale;
        const pg::Vec<TimestampTz> observed =
            memory.logged_at ? runlog::observations(plan.history()) : pg::Vec<TimestampTz>();
        const TimestampTz *after = std::ranges::upper_bound(observed, plan.run_at);
        if (after != observed.end())
            next_ = std::max(scale.from_instant(*after), time_ + 1);
        if (memory.observed_since && *memory.observed_since <= plan.run_at)
            return;
        // There may have been others, and any boundary may be from one.
        for (versions.start(); !versions.at_end(); versions.skip())
            for (Time boundary : {versions.peek().period.start, versions.peek().period.end})
                if (boundary > time_)
                    next_ = std::min(next_, boundary);
    }

    // `row` is null for a key that the extract lacks.
    void apply(const pg::Vec<store::Version> &stored, pg::Values row) {
        PastEdit edit(plan_, fields_, stored, edits_);
        const store::Timeline &timeline = edit.timeline;
        const pg::Values key = row ? row : stored[0].key;
        const pg::Values values = row ? row.from(fields_.columns) : stored[0].values;
        const store::Version *live = timeline.live_at(time_);
        outcome_.impact.live += !!live;
        outcome_.impact.live_in_scope += !!live;
        int64 *count = count_for(live, row);
        if (count)
            ++*count;
        if (!count || count == &outcome_.counts.unchanged || count == &outcome_.counts.stale)
            return;
        if (!timeline.is_sound())
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("the versions of key %s overlap", plan_.key().describe(key)),
                    errhint("Mend them with scd2_repair() first."));

        const std::optional<Time> updated_at = row ? pg::number_in(row[fields_.updated_at]) : std::nullopt;
        const Time start = updated_at > timeline.boundary_by(time_) && updated_at < time_ &&
                                   updated_at >= plan_.rules.pruned_until
                               ? *updated_at
                               : time_;
        if (row)
            edit.put_row(row, start, updated_at.value_or(start));
        else
            edit.put_deletion(key, values, start);
        if (timeline.boundary_after(time_) > next_)
            edit.repeat_state(key, values, next_, plan_.rules.dated ? std::nullopt : std::optional(next_));
        edit.settle([&](const store::Version &earlier,
                        const store::Version &later) { return are_one(earlier, later); },
                    true);
        edit.timeline.write();
    }

private:
    // What follows the next observation, and any column that the extract lacks, must go on reading as it did.
    bool are_one(const store::Version &earlier, const store::Version &later) const {
        if (earlier.period.start > time_)
            return false;
        for (int i = edits_.shape.supplied; i < edits_.shape.inserted; i++)
            if (!earlier.values.nulls[i] || !later.values.nulls[i])
                return false;
        return plan_.rules.strategy == Strategy::timestamp
                   ? earlier.updated_at == later.updated_at
                   : !comparer_.makes_version(later.values, earlier.values);
    }

    // What the key counts as, if anything.
    int64 *count_for(const store::Version *live, pg::Values row) const {
        runlog::Counts &counts = outcome_.counts;
        if (!row || pg::is_true(row[fields_.deleted]))
            return live ? &counts.deleted : row ? &counts.unchanged : nullptr;
        if (!live)
            return &counts.inserted;
        if (plan_.rules.strategy == Strategy::check)
            return comparer_.makes_version(row.from(fields_.columns), live->values) ? &counts.updated
                                                                                    : &counts.unchanged;
        const std::optional<Time> updated_at = pg::number_in(row[fields_.updated_at]);
        return updated_at == live->updated_at ? &counts.unchanged
               : updated_at < live->updated_at && !plan_.rules.is_future(*live->updated_at) ? &counts.stale
                                                                                            : &counts.updated;
    }

    const Plan &plan_;
    const SourceFields &fields_;
    store::Edits &edits_;
    Outcome &outcome_;
    const Comparer comparer_;
    const Time time_;
    Time next_ = infinity; // observation
};

} // namespace

void decide_backfill(const Plan &plan, Candidates &candidates, store::Edits &rewrites, Outcome &outcome,
                     pg::Progress &progress) {
    store::VersionSort versions = store::Scan(plan.history(), plan.key())
                                      .sort({.addresses = true,
                                             .columns = rewrites.shape.columns,
                                             .table = evolved_table_sql(plan),
                                             .in_key_order = false});
    outcome.impact = candidates.impact;
    Backfill backfill(plan, candidates.source_fields, rewrites, outcome, versions);
    Winners winners(plan, candidates, progress);
    progress.begin("comparing");
    pg::Scratch scratch;
    for (versions.start(); winners.peek() || !versions.at_end();)
        scratch.use([&] {
            progress.count_row();
            if (!winners.peek() || versions.compare(winners.peek()) < 0)
                return backfill.apply(versions.take_key(), {});
            const Winner winner = winners.next([](pg::Values) { return false; }, [](pg::Values) {});
            winners.check(winner);
            const pg::Vec<store::Version> stored = versions.take_key(winner.row);
            outcome.impact.unknown_rows += stored.empty() ? winner.competitors : 0;
            backfill.apply(stored, winner.row);
        });
    versions.end();
    outcome.impact.inserted = outcome.counts.inserted;
    outcome.impact.updated = outcome.counts.updated;
    outcome.impact.deleted = outcome.counts.deleted;
}

} // namespace scd2::snapshot
