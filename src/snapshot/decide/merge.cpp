#include "snapshot/decide/merge.h"

#include "snapshot/decide/past.h"
#include "snapshot/late/remembered.h"

namespace scd2::snapshot {

store::Version take_open_version(const Plan &plan, store::VersionSort &open) {
    const store::Version version = open.take();
    if (open.compare(version.key) == 0)
        ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                errmsg("%s has several open versions of key %s", plan.history().sql,
                       plan.key().describe(version.key)),
                errhint("Check the key. If it is right, scd2_validate() lists the faults and scd2_repair() "
                        "mends them."));
    return version;
}

void decide(const Plan &plan, Candidates &candidates, store::Edits &edits, Outcome &outcome,
            pg::Progress &progress) {
    const SourceFields &fields = candidates.source_fields;
    store::VersionSort &open_versions = candidates.open_versions;
    Pasts pasts(plan, candidates, progress);
    Remembered *deletions = plan.remembers_events ? pg::make<Remembered>(plan, candidates) : nullptr;
    Winners winners(plan, candidates, progress);
    Decider decider(plan, fields, edits, outcome);
    outcome.impact = candidates.impact;
    outcome.counts.unchanged += candidates.discarded;

    // Returns whether a newer row has deleted the key, and remembers a row that does.
    auto is_deleted_later = [&](pg::Values row) {
        deletions->next_key();
        const std::optional<Time> time = pg::number_in(row[fields.updated_at]);
        if (time && pg::is_true(row[fields.deleted]) && outcome.undo)
            deletions->recall(row, &outcome.undo->events);
        return time && (deletions->last() > time || deletions->compare_at_its_time(row) < 0);
    };
    auto decide_next_key = [&] {
        const int order = winners.peek() ? open_versions.compare(winners.peek()) : -1;
        const bool in_scope = order <= 0 && open_versions.flag();
        const std::optional<store::Version> open =
            order <= 0 ? std::optional(take_open_version(plan, open_versions)) : std::nullopt;
        if (order < 0) {
            progress.count_row();
            decider.begin(open, in_scope, {});
            decider.apply_absence();
        } else {
            const Winner winner = winners.next([](pg::Values) { return false; }, [](pg::Values) {});
            winners.check(winner);
            Past past = pasts.of(winner.row, open.has_value());
            past.deleted_later = deletions && is_deleted_later(winner.row);
            outcome.impact.unknown_rows += !open && !past.until ? winner.competitors : 0;
            decider.begin(open, in_scope, past);
            decider.apply(winner.row);
        }
        decider.end();
    };

    progress.begin("comparing");
    pg::Scratch scratch;
    for (open_versions.start(); winners.peek() || !open_versions.at_end();)
        scratch.use(decide_next_key);
    pasts.end();
    if (deletions)
        deletions->end();
}

} // namespace scd2::snapshot
