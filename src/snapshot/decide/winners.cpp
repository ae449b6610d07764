#include "snapshot/decide/winners.h"

namespace scd2::snapshot {

Winners::Winners(const Plan &plan, Candidates &candidates, pg::Progress &progress)
    : plan_(plan), fields_(candidates.source_fields), rows_(candidates.source_rows), progress_(progress),
      comparer_(plan) {
    for (TupleTableSlot *&buffer : buffers_)
        buffer = MakeSingleTupleTableSlot(rows_.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple);
    rows_.start();
}

bool Winners::are_alike(pg::Values a, pg::Values b) const {
    return !comparer_.differ_in(comparer_.all, a.from(fields_.columns), b.from(fields_.columns)) &&
           pg::is_true(a[fields_.deleted]) == pg::is_true(b[fields_.deleted]);
}

Winner Winners::next(pg::Callback<bool(pg::Values)> is_held, pg::Callback<void(pg::Values)> each) {
    const OnDuplicate policy = plan_.rules.on_duplicate;
    leader_ = *std::ranges::find_if(buffers_, [&](const TupleTableSlot *buffer) { return !is_held(buffer); });
    Tiebreak tiebreak(policy);
    Winner winner{leader_, 0, false, false};
    while (!winner.more) {
        progress_.count_row();
        slot_getallattrs(ExecCopySlot(leader_, rows_.current()));
        rows_.advance();
        winner.competitors++;
        each(leader_);
        TupleTableSlot *other = rows_.current();
        if (!other || rows_.compare(leader_, other, plan_.key().size()) != 0)
            break;
        slot_getallattrs(other);
        const bool same_time =
            policy != OnDuplicate::error && rows_.compare(leader_, other, fields_.rank + 1) == 0;
        const bool tied = same_time && rows_.compare(leader_, other, fields_.deleted) == 0;
        winner.more =
            tiebreak.next(same_time, tied, tied && !are_alike(leader_, other)) == Tiebreak::Outcome::follows;
    }
    winner.undecided = tiebreak.is_undecided();
    return winner;
}

pg::Values Winners::copy() const {
    const pg::Values row = pg::Values::allocate(leader_->tts_nvalid);
    heap_deform_tuple(ExecCopySlotHeapTuple(leader_), leader_->tts_tupleDescriptor, row.datums, row.nulls);
    return row;
}

void Winners::check(const Winner &winner) const {
    if (winner.undecided)
        ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                errmsg("the source has duplicate key %s", plan_.key().describe(winner.row)),
                errhint("%s", duplicate_key_hint(plan_.rules.on_duplicate)));
}

const char *duplicate_key_hint(OnDuplicate policy) {
    return policy == OnDuplicate::error
               ? "Make the key unique, or say which row counts with on_duplicate => 'latest' or 'sequence'."
               : "Its rows differ, and no updated_at tells which is the latest. Break the tie with order_by.";
}

} // namespace scd2::snapshot
