// A log's events, key by key: the late ones are spliced in, and the others then appended.
#include "snapshot/decide/merge.h"
#include "snapshot/late/late.h"
#include "snapshot/late/splice.h"
#include "store/budget.h"
#include "store/key_list.h"

namespace scd2::snapshot {
namespace {

class Log {
public:
    Log(const Plan &plan, Candidates &candidates, store::Edits &edits, store::Edits &rewrites,
        Outcome &outcome, pg::Progress &progress)
        : plan_(plan), candidates_(candidates), fields_(candidates.source_fields), rewrites_(rewrites),
          outcome_(outcome), progress_(progress), comparer_(plan), remembered_(plan, candidates),
          open_(candidates.open_versions),
          whole_(plan.key().sortable(), rewrites.shape.columns, store::sort_kilobytes()),
          decider_(plan, fields_, edits, outcome) {}

    void run() {
        if (!plan_.target.created)
            read_versions();
        if (!plan_.has_events && plan_.target.memory.logged_at)
            list_corrected_keys();
        open_.start();
        whole_.start();
        remembered_.rewind();
        progress_.begin("comparing");
        Winners winners(plan_, candidates_, progress_);
        pg::Scratch scratch;
        while (winners.peek())
            scratch.use([&] { decide_key(winners); });
        whole_.end();
        remembered_.end();
    }

private:
    Time time_of(pg::Values row) const { return DatumGetInt64(row.datums[fields_.updated_at]); }

    // Most keys need only their open version. The others are read whole.
    void read_versions() {
        progress_.begin("reading the versions of the events' keys");
        store::KeyList ahead(plan_.history(), plan_.key());
        store::KeyList behind(plan_.history(), plan_.key());
        candidates_.each_key([&](pg::Values first) {
            remembered_.next_key();
            if (time_of(first) > std::max({remembered_.last(), plan_.events.inherited_until,
                                           plan_.events.forgotten_until}) &&
                plan_.has_events)
                ahead.add(first);
        });
        const char *table = evolved_table_sql(plan_);
        ahead.read({table, plan_.columns, store::KeyList::open},
                   [&](const store::Version &version) { open_.add(version); });
        open_.start();
        candidates_.each_key([&](pg::Values first) {
            const bool has_open = open_.compare(first) == 0;
            const OpenVersion open = has_open ? for_rules(take_open_version(plan_, open_)) : OpenVersion{};
            if (!has_open || time_of(first) <= std::max(open.valid_from, open.updated_at))
                behind.add(first);
        });
        behind.read({table, rewrites_.shape.columns}, [&](const store::Version &version) {
            progress_.count_row();
            whole_.add(version);
        });
    }

    // Where no events are remembered, only this keeps the log from reversing a correction.
    void list_corrected_keys() {
        runlog::each_corrected(plan_.history(), [&](const runlog::Entry &edit) {
            corrected_.push({edit.key, edit.time});
        });
        std::ranges::sort(corrected_);
    }

    bool is_corrected(pg::Values row) const {
        if (corrected_.empty())
            return false;
        const auto edits = pg::equal_span(corrected_, hash_of_(row), &std::pair<uint64, Time>::first);
        return !edits.empty() && time_of(row) <= std::max<std::optional<Time>>(edits.back().second,
                                                                               plan_.events.inherited_until);
    }

    // The finder passes on a remembered event if the source has it twice. Such a winner comes without its
    // row.
    Winner next_event(Winners &winners) {
        bool delivered = false;
        Winner event =
            winners.next([&](pg::Values row) { return decider_.holds(row); },
                         [&](pg::Values row) {
                             const bool keeps = outcome_.undo && time_of(row) > plan_.events.forgotten_until;
                             delivered = remembered_.recall(row, keeps ? &outcome_.undo->events : nullptr) ||
                                         is_corrected(row);
                             outcome_.counts.unchanged += delivered;
                         });
        if (delivered)
            event.row = {};
        return event;
    }

    void decide_key(Winners &winners) {
        remembered_.next_key();
        const pg::Values key = winners.peek();
        const std::optional<store::Version> open =
            open_.compare(key) == 0 ? std::optional(open_.take()) : std::nullopt;
        const pg::Vec<store::Version> versions = whole_.take_key(key);
        const bool unknown = !open && versions.empty();
        decider_.begin(versions.empty() ? open : std::nullopt, true, {});

        bool more = true;
        std::optional<Splice> splice;
        if (!versions.empty() ||
            (!open && time_of(key) <= std::max(remembered_.last(), plan_.events.forgotten_until))) {
            splice.emplace(plan_, fields_, comparer_, remembered_, versions, rewrites_);
            while (more && splice->is_late(time_of(winners.peek()))) {
                Winner event = next_event(winners);
                more = event.more;
                if (!event.row)
                    continue;
                event.row = winners.copy();
                if (!splice->is_inherited(time_of(event.row)) &&
                    remembered_.compare_at_its_time(event.row) > 0)
                    winners.check(event);
                splice->add(event);
            }
            Past past;
            if (const std::optional<store::Settled> held = splice->finish(outcome_.counts, past))
                decider_.resume(*held, rewrites_);
            else
                decider_.begin(std::nullopt, true, past);
        }

        while (more)
            row_scratch_.use([&] {
                const Winner event = next_event(winners);
                more = event.more;
                if (!event.row)
                    return;
                outcome_.impact.unknown_rows += unknown ? event.competitors : 0;
                if (remembered_.compare_at_its_time(event.row) <= 0 ||
                    (splice && splice->was_dated_otherwise(time_of(event.row)))) {
                    outcome_.counts.unchanged++;
                    return;
                }
                winners.check(event);
                decider_.apply(event.row);
            });
        decider_.end();
    }

    const Plan &plan_;
    Candidates &candidates_;
    const SourceFields &fields_;
    store::Edits &rewrites_;
    Outcome &outcome_;
    pg::Progress &progress_;
    const Comparer comparer_;
    Remembered remembered_;
    store::VersionSort &open_;
    store::VersionSort whole_;
    Decider decider_;
    pg::Scratch row_scratch_;
    const runlog::LastingHash hash_of_{plan_.key().values()};
    pg::Vec<std::pair<uint64, Time>> corrected_;
};

} // namespace

void decide_log(const Plan &plan, Candidates &candidates, store::Edits &edits, store::Edits &rewrites,
                Outcome &outcome, pg::Progress &progress) {
    outcome.impact = candidates.impact;
    outcome.counts.unchanged += candidates.discarded;
    Log(plan, candidates, edits, rewrites, outcome, progress).run();
}

} // namespace scd2::snapshot
