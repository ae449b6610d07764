#include "capture/replay.h"

#include "capture/computed.h"
#include "snapshot/decide/decider.h"
#include "snapshot/queries.h"
#include "snapshot/write.h"
#include "store/budget.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::capture {
namespace {

using snapshot::Plan;

// A staged change has these after its key, and then the columns.
enum Field { step_field, kind_field, omitted_field, time_field, deleted_field, null_field, columns_field };

pg::Columns staged_columns(const Plan &plan) {
    pg::Columns columns = plan.key().sortable();
    for (Oid type : {INT8OID, INT8OID, BYTEAOID, INT8OID, BOOLOID, INT8OID})
        columns.push({"field", type});
    columns.append(plan.columns);
    return columns;
}

snapshot::SourceFields fields_after(int key_size) {
    return {.rank = key_size + step_field,
            .deleted = key_size + deleted_field,
            .updated_at = key_size + null_field,
            .first_valid_from = key_size + null_field,
            .columns = key_size + columns_field};
}

class Replay {
public:
    Replay(const Plan &plan, Backlog &backlog, const Precedents &precedents, store::Edits &edits,
           snapshot::Outcome &outcome, pg::Progress &progress)
        : plan_(plan), backlog_(backlog), precedents_(precedents), outcome_(outcome), progress_(progress),
          key_size_(plan.key().size()), width_(plan.columns.size()), fields_(fields_after(key_size_)),
          changes_(staged_columns(plan), key_size_ + 1, store::sort_kilobytes()),
          versions_(plan.key().sortable(), plan.columns, store::sort_kilobytes()), present_(plan),
          computed_(plan), decider_(plan_, fields_, edits, outcome), known_(pg::Values::allocate(width_)),
          unknown_(pg::allocate<bool>(width_)), doubtful_(pg::allocate<bool>(width_)) {
        for (TupleTableSlot *&buffer : buffers_)
            buffer = MakeSingleTupleTableSlot(changes_.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple);
    }

    void sort_changes(snapshot::SourceRows &source) {
        progress_.begin("sorting changes");
        Changes changes(plan_, source, backlog_, progress_);
        Moves moves(plan_, precedents_);
        changes.each([&](const Change &change) {
            if (!moves.defer(change))
                stage(change);
        });
        moves.resolve(changes, [&](const Change &change) { stage(change); });
    }

    void fetch(snapshot::SourceRows &source) {
        progress_.begin("reading the changed keys");
        store::KeyList keys(plan_.history(), plan_.key());
        changes_.deform_only(key_size_ + time_field);
        for (changes_.start(); changes_.current();)
            key_scratch_.use([&] { list_next_key(keys); });

        const bool needs_all = !backlog_.truncations.empty();
        keys.read({evolved_table_sql(plan_), plan_.columns, store::KeyList::latest},
                  [&](const store::Version &version) {
                      progress_.count_row();
                      if (!needs_all || !version.period.open)
                          versions_.add(version);
                  });
        if (needs_all) {
            store::Reader reader(plan_.history(), plan_.key(), plan_.columns);
            pg::Select(open_versions_sql(plan_)).stream([&](TupleTableSlot *slot) {
                progress_.count_row();
                versions_.add(reader.read(slot, true));
            });
        }
        present_.fetch(source);
    }

    Replayed decide() {
        progress_.begin("applying changes");
        changes_.deform_only(fields_.columns + width_);
        changes_.start();
        versions_.start();
        while (changes_.current() || !versions_.at_end())
            key_scratch_.use([&] { decide_next_key(); });
        changes_.end();
        versions_.end();
        present_.end();
        return result_;
    }

private:
    void stage(const Change &change) {
        const pg::Values row = changes_.blank();
        const pg::Values fields = row.from(key_size_);
        row.assign(change.key, key_size_);
        fields.set(step_field, pg::nullable(change.step));
        fields.set(kind_field, pg::nullable(change.kind));
        fields.set(omitted_field, pack_flags(change.omitted, width_));
        fields.set(time_field, pg::nullable(change.time));
        fields.from(columns_field).assign(change.row, width_);
        changes_.add(changes_.blank());
    }

    // Of the change that is next.
    int64 number(Field field) const {
        return DatumGetInt64(changes_.current()->tts_values[key_size_ + field]);
    }
    const bool *omitted() const { return flags_in(pg::get(changes_.current(), key_size_ + omitted_field)); }
    bool is_at(pg::Values key) const {
        return changes_.current() && changes_.compare(changes_.current(), key, key_size_) == 0;
    }
    pg::Values copy_key() const {
        const pg::Values key = pg::Values::allocate(key_size_);
        for (int part = 0; part < key_size_; part++) {
            const auto *field = TupleDescAttr(changes_.blank()->tts_tupleDescriptor, part);
            key.datums[part] =
                datumCopy(changes_.current()->tts_values[part], field->attbyval, field->attlen);
        }
        return key;
    }

    // The source is asked for a value that all of the key's changes omit, unless the open version has it.
    void list_next_key(store::KeyList &keys) {
        const pg::Values key = copy_key();
        keys.add(key);
        const bool may_lack_version = number(kind_field) == Change::arrival || plan_.source.deleted_when;
        bool *wanted = omitted() && !precedents_.has_holes ? pg::allocate<bool>(width_) : nullptr;
        for (int column = 0; wanted && column < plan_.source.columns.size(); column++)
            wanted[column] = may_lack_version || precedents_.stored[column] != Trust::exact;
        for (; is_at(key); changes_.advance()) {
            progress_.count_row();
            const bool *flags = omitted();
            for (int column = 0; wanted && column < width_; column++)
                wanted[column] &= flags && flags[column];
        }
        if (wanted && std::any_of(wanted, wanted + width_, std::identity()))
            present_.ask(key, wanted);
    }

    void decide_next_key() {
        const bool has_changes = changes_.current() && versions_.compare(changes_.current()) >= 0;
        std::optional<store::Version> open;
        rules::Past past;
        pg::Values key = has_changes ? copy_key() : pg::Values();
        while (!key || versions_.compare(key) == 0) {
            progress_.count_row();
            const store::Version version = versions_.take();
            key = version.key;
            if (version.period.open && open)
                ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                        errmsg("key %s has several open versions", plan_.key().describe(key)));
            if (version.period.open)
                open = version;
            else
                past.add(version.period);
        }

        const bool was_live = open && !open->tombstone;
        const runlog::Counts before = outcome_.counts;
        decider_.begin(open, true, past);
        recall(key,
               was_live && has_changes && number(kind_field) == Change::update ? open->values : pg::Values());
        pending_time_.reset();
        int64 step = -1;
        for (; is_at(key); changes_.advance()) {
            progress_.count_row();
            row_scratch_.use([&] {
                truncate_between(step, number(step_field));
                take_change();
            });
            step = number(step_field);
        }
        truncate_between(step, PG_INT64_MAX);
        commit();
        decider_.end();
        const runlog::Counts &after = outcome_.counts;
        result_.touched_keys += was_live && after.updated + after.deleted + after.overwritten >
                                                before.updated + before.deleted + before.overwritten;
    }

    // What the row held before its first change.
    void recall(pg::Values key, pg::Values stored) {
        for (int column = 0; column < width_; column++) {
            unknown_[column] = !stored || precedents_.stored[column] == Trust::none;
            doubtful_[column] = precedents_.stored[column] == Trust::outdated;
            known_.set(column, stored ? stored[column] : pg::null_value);
        }
        present_.take(key, [&](int column, NullableDatum value) {
            unknown_[column] = doubtful_[column] = false;
            known_.set(column, value);
        });
    }

    void truncate_between(int64 after, int64 before) {
        const Truncation *next = std::ranges::upper_bound(backlog_.truncations, after, {}, step_of);
        if (next != backlog_.truncations.end() && step_of(*next) < before) {
            enter(next->time);
            remove();
        }
    }

    void take_change() {
        enter(number(time_field));
        if (number(kind_field) == Change::removal)
            return remove();
        const pg::Values row = changes_.blank();
        const pg::Values values = row.from(fields_.columns);
        row.assign(changes_.current(), fields_.columns + width_);
        const bool *flags = omitted();
        for (int column = 0; column < width_; column++)
            if (!flags || !flags[column])
                unknown_[column] = doubtful_[column] = false;
            else if (unknown_[column] |= precedents_.has_holes; !unknown_[column])
                values.set(column, known_[column]);
        if (is_whole()) {
            computed_.generate(values);
            row.set(fields_.deleted, pg::present(BoolGetDatum(computed_.is_deletion(values))));
        }
        latest_ = *std::ranges::find_if(buffers_, [&](const TupleTableSlot *buffer) {
            return buffer != latest_ && !decider_.holds(buffer);
        });
        slot_getallattrs(ExecCopySlot(latest_, changes_.blank()));
        known_.assign(pg::Values(latest_).from(fields_.columns), width_);
        is_present_ = true;
    }

    void remove() {
        is_present_ = false;
        std::fill_n(unknown_, width_, true);
    }

    bool is_whole() const { return std::none_of(unknown_, unknown_ + width_, std::identity()); }

    // Only a row's last state in a transaction counts. No two transactions have the same time.
    void enter(TimestampTz time) {
        if (pending_time_ != time)
            commit();
        pending_time_ = time;
    }

    void commit() {
        if (!pending_time_)
            return;
        plan_.rules.run_time = plan_.history().scale.from_instant(*pending_time_);
        if (!is_present_)
            decider_.apply_absence();
        else if (is_whole()) {
            auto versions = [&] { return outcome_.counts.inserted + outcome_.counts.updated; };
            const int64 before = versions();
            decider_.apply(latest_);
            result_.may_be_outdated |=
                versions() > before && std::any_of(doubtful_, doubtful_ + width_, std::identity());
        } else
            result_.lost_changes++;
    }

    Plan plan_;
    Backlog &backlog_;
    const Precedents &precedents_;
    snapshot::Outcome &outcome_;
    pg::Progress &progress_;
    const int key_size_;
    const int width_;
    const snapshot::SourceFields fields_;
    exec::Sorter changes_; // by key and step
    store::VersionSort versions_;
    PresentValues present_;
    const Computed computed_;
    snapshot::Decider decider_;
    pg::Scratch key_scratch_;
    pg::Scratch row_scratch_;
    Replayed result_;

    // The row that has the key in hand.
    std::optional<TimestampTz> pending_time_; // of the transaction that changed it last
    bool is_present_ = false;
    TupleTableSlot *latest_ = nullptr;
    std::array<TupleTableSlot *, 4> buffers_{}; // for that, the next, and the two that the decider may hold
    pg::Values known_;
    bool *unknown_;
    bool *doubtful_; // known only from a version that need not have the latest value
};

} // namespace

Replayed replay(const Plan &plan, snapshot::SourceRows &source, Backlog &backlog,
                const Precedents &precedents, bool dry_run, snapshot::Outcome &outcome,
                pg::Progress &progress) {
    store::Edits edits(plan.history(), plan.key(), {plan.columns}, store::Edits::Shards::unlocked, dry_run);
    if (outcome.undo) {
        outcome.undo->watch(edits, false);
        // A commit that the next run applies can have this run's time.
        outcome.undo->clock_time.reset();
    }
    Replay replay(plan, backlog, precedents, edits, outcome, progress);
    replay.sort_changes(source);
    replay.fetch(source);
    const Replayed result = replay.decide();
    // A generated column's function could have altered the table.
    if (plan.target.pending_renames.empty())
        plan.history().check_unaltered();
    write(plan, edits, progress);
    edits.end();
    return result;
}

} // namespace scd2::capture
