#include "snapshot/decide/decider.h"

namespace scd2::snapshot {

using Kind = Action::Kind;

Decider::Decider(const Plan &plan, const SourceFields &fields, store::Edits &edits, Outcome &outcome)
    : plan_(plan), fields_(fields), edits_(edits), outcome_(outcome), comparer_(plan),
      merged_(pg::Values::allocate(plan.columns.size() + plan.history().all_columns.size())),
      history_(plan.rules, std::nullopt, {}) {}

Difference Decider::difference(pg::Values values) const {
    if (comparer_.makes_version(values, current_->values))
        return Difference::tracked;
    return comparer_.differ_in(plan_.overwritable, values,
                               overwritten_by_ ? overwritten_by_ : current_->values)
               ? Difference::overwritable
               : Difference::none;
}

void Decider::begin(const std::optional<store::Version> &open, bool in_scope, const Past &past) {
    history_ = {plan_.rules, open ? std::optional(for_rules(*open)) : std::nullopt, past};
    current_ = row_ = open;
    current_edits_ = &edits_;
    overwritten_by_ = {};
    awaits_update_ = history_.is_live();
    in_scope_ = in_scope;
}

void Decider::resume(const store::Settled &open, store::Edits &edits) {
    begin(open.version, true, {});
    row_ = open.row;
    current_edits_ = &edits;
}

void Decider::apply(pg::Values row) {
    const pg::Values values = row.from(fields_.columns);
    Event event{pg::number_in(row[fields_.updated_at]), pg::number_in(row[fields_.first_valid_from]),
                pg::is_true(row[fields_.deleted])};
    if (history_.is_live() && !event.deleted)
        event.difference = difference(values);
    if (plan_.clock_repeats && !plan_.rules.is_log() && event.updated_at && history_.is_live()) {
        auto end = plan_.history().scale.end_of_repetition(DatumGetInt64(row[fields_.rank].value));
        if (end && (event.deleted || comparer_.differ_in(comparer_.watched, values, current_->values)))
            event.repeats_until = end;
    }
    perform(history_.apply(event), row);
}

void Decider::apply_absence() {
    if (Action action = history_.apply_absence(in_scope_); action.kind != Kind::keep)
        perform(action, current_->key);
}

void Decider::check_can_start(const Action &action, pg::Values key) const {
    const table::History &history = plan_.history();
    if (action.kind == Kind::refuse)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("key %s already changed at or after as_of %s", plan_.key().describe(key),
                       history.scale.text(plan_.rules.run_time)),
                errhint("Give a later as_of."));
    if (action.kind == Kind::insert)
        plan_.key().check_size(key);
    if (action.at >= history.open_end.value_or(END_TIMESTAMP) || action.at >= END_TIMESTAMP)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("key %s would change at or after the end of open versions", plan_.key().describe(key)),
                errhint("Correct its times, or move valid_to_current with scd2_alter()."));
}

void Decider::count(const Action &action, pg::Values row) {
    runlog::Counts &counts = outcome_.counts;
    Impact &impact = outcome_.impact;
    if (action.mistrusts_date && outcome_.future_rows++ == 0)
        outcome_.first_future_key = MemoryContextStrdup(context_, plan_.key().describe(row));
    outcome_.fallen_rows += action.date_fell;
    (action.kind == Kind::insert   ? counts.inserted
     : action.kind == Kind::update ? counts.updated
                                   : counts.deleted)++;
    impact.inserted += action.kind == Kind::insert;
    if (action.kind == Kind::update && std::exchange(awaits_update_, false)) {
        impact.updated++;
        for (int column : comparer_.watched)
            outcome_.updates_by_column[column] +=
                comparer_.differ_in(column, row.from(fields_.columns), current_->values);
    }
    if (action.kind == Kind::remove && !plan_.rules.is_log()) {
        impact.deleted++;
        impact.live_in_scope += !in_scope_;
    }
}

void Decider::perform(const Action &action, pg::Values row) {
    if (action.kind == Kind::keep || action.kind == Kind::skip || action.kind == Kind::overwrite) {
        (action.kind == Kind::skip ? outcome_.counts.stale : outcome_.counts.unchanged)++;
        if (action.kind == Kind::overwrite)
            overwritten_by_ = row.from(fields_.columns);
        return;
    }
    check_can_start(action, row);
    count(action, row);
    if (outcome_.undo)
        outcome_.undo->add_boundary(action.kind == Kind::remove ? current_->key : row, action.at);

    // A tombstone keeps the key and the values of the version before it.
    store::Version next{{action.at}, action.updated_at, action.tombstone};
    next.key = action.tombstone ? current_->key : row;
    next.values = action.tombstone ? current_->values : row.from(fields_.columns);
    // A key that has only moved to this call's scope takes the place of its tombstone.
    if (!row_ || current_->period.start != action.at) {
        finish_version(action.at);
        row_.reset();
        current_edits_ = &edits_;
    }
    current_ = action.kind != Kind::remove || action.tombstone ? std::optional(next) : std::nullopt;
    if (!action.tombstone)
        overwritten_by_ = {};
}

void Decider::finish_version(std::optional<Time> end) {
    if (!current_)
        return;
    store::Version version = *current_;
    if (end)
        version.period = Period::between(version.period.start, *end);
    // A log's rows may overwrite a value and then put it back, which is no change.
    const bool overwrites =
        overwritten_by_ && comparer_.differ_in(plan_.overwritable, overwritten_by_, version.values);
    if (overwrites) {
        merged_.assign(std::exchange(version.values, merged_), current_edits_->shape.columns.size());
        for (int column : plan_.overwritable)
            merged_.set(column, overwritten_by_[column]);
    }
    outcome_.open_count += !end - row_.has_value();
    if (overwrites && row_) {
        if (outcome_.undo)
            outcome_.undo->add_overwrite(row_->id);
        outcome_.counts.overwritten++;
        outcome_.counts.unchanged--;
    }
    current_edits_->put(version, row_);
}

} // namespace scd2::snapshot
