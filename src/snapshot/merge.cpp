#include "snapshot/merge.h"

#include "snapshot/past.h"

namespace scd2::snapshot {
namespace {

TupleTableSlot *make_buffer(const pg::Sorter &sorter) {
    return MakeSingleTupleTableSlot(sorter.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple);
}

// Moves the sorter's row into `buffer`.
TupleTableSlot *take(pg::Sorter &sorter, TupleTableSlot *buffer) {
    ExecCopySlot(buffer, sorter.current());
    slot_getallattrs(buffer);
    sorter.advance();
    return buffer;
}

class Merge {
public:
    Merge(const Definition &definition, Candidates &candidates, Judge &judge, pg::Progress &progress)
        : definition_(definition), fields_(candidates.source_fields), open_fields_(candidates.open_fields),
          rows_(candidates.source_rows), open_(candidates.open_versions), discarded_(candidates.discarded),
          impact_(candidates.impact), judge_(judge), progress_(progress), key_size_(definition.key().size()),
          pasts_(definition, candidates, progress),
          open_buffer_(make_buffer(open_)), row_buffers_{make_buffer(rows_), make_buffer(rows_),
                                                         make_buffer(rows_)} {}

    void run() {
        progress_.begin("comparing");
        rows_.start();
        open_.start();
        while (rows_.current() || open_.current())
            scratch_.use([&] { judge_next_key(); });
        pasts_.end();
    }

private:
    void judge_next_key() {
        progress_.count_row();
        int order = !rows_.current()   ? -1
                    : !open_.current() ? 1
                                       : open_.compare(open_.current(), rows_.current(), key_size_);
        TupleTableSlot *open = order <= 0 ? take_open_version() : nullptr;
        if (order < 0) {
            judge_.begin(open, {});
            judge_.apply_absence();
        } else {
            const Past past = pasts_.of(rows_.current(), open != nullptr);
            key_is_unknown_ = !open && !past.until;
            judge_.begin(open, past);
            for (bool more = !open || pass_over_delivered(open); more;)
                row_scratch_.use([&] { more = apply_next_winner(); });
        }
        judge_.end();
    }

    TupleTableSlot *take_open_version() {
        TupleTableSlot *open = take(open_, open_buffer_);
        if (open_.current() && open_.compare(open, open_.current(), key_size_) == 0)
            ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                    errmsg("%s has several open versions of key %s", definition_.history().sql,
                           definition_.key().describe(open)),
                    errhint("Check the key. If it is right, scd2_validate() lists the faults and "
                            "scd2_repair() mends them."));
        return open;
    }

    // These two return whether the key has more rows.
    bool pass_over_delivered(const TupleTableSlot *open) {
        std::optional<Time> until = delivered_until(definition_.rules, open_fields_.version(open));
        if (!until)
            return true;
        for (; rows_.current() && rows_.compare(open, rows_.current(), key_size_) == 0; rows_.advance()) {
            progress_.count_row();
            if (!discarded_.take_event(pg::number_in(pg::get(rows_.current(), fields_.updated_at)), *until))
                return true;
        }
        return false;
    }

    bool apply_next_winner() {
        const OnDuplicate policy = definition_.rules.on_duplicate;
        TupleTableSlot *leader = *std::ranges::find_if(
            row_buffers_, [&](const TupleTableSlot *buffer) { return !judge_.holds(buffer); });
        Contest contest(policy);
        bool more = false;
        impact_.unknown_rows += key_is_unknown_;
        for (take(rows_, leader); rows_.current() && rows_.compare(leader, rows_.current(), key_size_) == 0;
             take(rows_, leader)) {
            progress_.count_row();
            TupleTableSlot *rival = rows_.current();
            slot_getallattrs(rival);
            bool ordered = policy != OnDuplicate::error;
            bool same_time = ordered && rows_.compare(leader, rival, fields_.rank + 1) == 0;
            bool tied = same_time && rows_.compare(leader, rival, fields_.deleted) == 0;
            more = contest.challenge(same_time, tied, tied && !judge_.are_alike(leader, rival)) ==
                   Contest::Outcome::follows;
            if (more)
                break;
            impact_.unknown_rows += key_is_unknown_;
        }
        if (contest.is_undecided())
            ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                    errmsg("the source has duplicate key %s", definition_.key().describe(leader)),
                    errhint("%s", duplicate_key_hint(policy)));
        judge_.apply(leader);
        return more;
    }

    const Definition &definition_;
    const SourceFields &fields_;
    const OpenFields &open_fields_;
    pg::Sorter &rows_;
    pg::Sorter &open_;
    Discarded &discarded_;
    Impact &impact_;
    bool key_is_unknown_ = false;
    Judge &judge_;
    pg::Progress &progress_;
    const int key_size_;
    Pasts pasts_;
    TupleTableSlot *open_buffer_;
    std::array<TupleTableSlot *, 3> row_buffers_; // the judge holds at most two
    pg::Scratch scratch_;
    pg::Scratch row_scratch_;
};

} // namespace

void judge_candidates(const Definition &definition, Candidates &candidates, Judge &judge,
                      pg::Progress &progress) {
    Merge(definition, candidates, judge, progress).run();
}

const char *duplicate_key_hint(OnDuplicate policy) {
    return policy == OnDuplicate::error
               ? "Make the key unique, or say which row counts with on_duplicate => 'latest' or 'sequence'."
               : "Its rows differ, and no updated_at tells which is the latest. Break the tie with order_by.";
}

} // namespace scd2::snapshot
