#include "snapshot/decide/merge.h"

#include "snapshot/decide/past.h"

namespace scd2::snapshot {
namespace {

TupleTableSlot *make_buffer(const exec::Sorter &sorter) {
    return MakeSingleTupleTableSlot(sorter.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple);
}

class Merge {
public:
    Merge(const Plan &plan, Candidates &candidates, store::Edits &edits, Outcome &outcome,
          pg::Progress &progress)
        : plan_(plan), fields_(candidates.source_fields), rows_(candidates.source_rows),
          open_(candidates.open_versions), outcome_(outcome), decider_(plan, fields_, edits, outcome),
          progress_(progress), key_size_(plan.key().size()),
          pasts_(plan, candidates, progress), row_buffers_{make_buffer(rows_), make_buffer(rows_),
                                                           make_buffer(rows_)} {}

    void run() {
        progress_.begin("comparing");
        rows_.start();
        open_.start();
        while (rows_.current() || !open_.at_end())
            scratch_.use([&] { decide_next_key(); });
        pasts_.end();
    }

    Discarded discarded;

private:
    void take_row(TupleTableSlot *buffer) {
        slot_getallattrs(ExecCopySlot(buffer, rows_.current()));
        rows_.advance();
    }

    void decide_next_key() {
        progress_.count_row();
        const int order = rows_.current() ? open_.compare(rows_.current()) : -1;
        const bool in_scope = order <= 0 && open_.flag();
        const std::optional<store::Version> open =
            order <= 0 ? std::optional(take_open_version()) : std::nullopt;
        if (order < 0) {
            decider_.begin(open, in_scope, {});
            decider_.apply_absence();
        } else {
            const Past past = pasts_.of(rows_.current(), open.has_value());
            key_is_unknown_ = !open && !past.until;
            decider_.begin(open, in_scope, past);
            for (bool more = !open || pass_over_delivered(*open); more;)
                row_scratch_.use([&] { more = apply_next_winner(); });
        }
        decider_.end();
    }

    store::Version take_open_version() {
        const store::Version open = open_.take();
        if (open_.compare(open.key) == 0)
            ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                    errmsg("%s has several open versions of key %s", plan_.history().sql,
                           plan_.key().describe(open.key)),
                    errhint("Check the key. If it is right, scd2_validate() lists the faults and "
                            "scd2_repair() mends them."));
        return open;
    }

    // These two return whether the key has more rows.
    bool pass_over_delivered(const store::Version &open) {
        std::optional<Time> until = delivered_until(plan_.rules, for_rules(open));
        if (!until)
            return true;
        for (; rows_.current() && rows_.compare(open.key, rows_.current(), key_size_) == 0; rows_.advance()) {
            progress_.count_row();
            if (!discarded.take_event(pg::number_in(pg::get(rows_.current(), fields_.updated_at)), *until))
                return true;
        }
        return false;
    }

    bool apply_next_winner() {
        const OnDuplicate policy = plan_.rules.on_duplicate;
        TupleTableSlot *leader = *std::ranges::find_if(
            row_buffers_, [&](const TupleTableSlot *buffer) { return !decider_.holds(buffer); });
        Tiebreak tiebreak(policy);
        bool more = false;
        outcome_.impact.unknown_rows += key_is_unknown_;
        for (take_row(leader); rows_.current() && rows_.compare(leader, rows_.current(), key_size_) == 0;
             take_row(leader)) {
            progress_.count_row();
            TupleTableSlot *other = rows_.current();
            slot_getallattrs(other);
            bool ordered = policy != OnDuplicate::error;
            bool same_time = ordered && rows_.compare(leader, other, fields_.rank + 1) == 0;
            bool tied = same_time && rows_.compare(leader, other, fields_.deleted) == 0;
            more = tiebreak.next(same_time, tied, tied && !decider_.are_alike(leader, other)) ==
                   Tiebreak::Outcome::follows;
            if (more)
                break;
            outcome_.impact.unknown_rows += key_is_unknown_;
        }
        if (tiebreak.is_undecided())
            ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                    errmsg("the source has duplicate key %s", plan_.key().describe(leader)),
                    errhint("%s", duplicate_key_hint(policy)));
        decider_.apply(leader);
        return more;
    }

    const Plan &plan_;
    const SourceFields &fields_;
    exec::Sorter &rows_;
    store::VersionSort &open_;
    Outcome &outcome_;
    bool key_is_unknown_ = false;
    Decider decider_;
    pg::Progress &progress_;
    const int key_size_;
    Pasts pasts_;
    std::array<TupleTableSlot *, 3> row_buffers_; // the decider holds at most two
    pg::Scratch scratch_;
    pg::Scratch row_scratch_;
};

} // namespace

void decide(const Plan &plan, Candidates &candidates, store::Edits &edits, Outcome &outcome,
            pg::Progress &progress) {
    outcome.impact = candidates.impact;
    Merge merge(plan, candidates, edits, outcome, progress);
    merge.run();
    outcome.counts.unchanged += candidates.discarded.unchanged + merge.discarded.unchanged;
    outcome.counts.stale += candidates.discarded.stale + merge.discarded.stale;
}

const char *duplicate_key_hint(OnDuplicate policy) {
    return policy == OnDuplicate::error
               ? "Make the key unique, or say which row counts with on_duplicate => 'latest' or 'sequence'."
               : "Its rows differ, and no updated_at tells which is the latest. Break the tie with order_by.";
}

} // namespace scd2::snapshot
