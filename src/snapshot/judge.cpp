#include "snapshot/judge.h"

extern "C" {
#include "nodes/nodeFuncs.h"
}

namespace scd2::snapshot {

using Kind = Action::Kind;

Judge::Judge(const Definition &definition, Candidates &candidates, Changes &changes)
    : updates_by_column(pg::allocate<int64>(definition.columns.size())), definition_(definition),
      candidates_(candidates), changes_(changes),
      equalities_(definition.columns.map([](const pg::Column &column) { return pg::Equality(column); })),
      history_(definition.rules, std::nullopt, {}) {
    for (const pg::Expression &entry : definition.tracked)
        if (entry.column() < 0) {
            Oid collation = exprCollation(reinterpret_cast<Node *>(entry.tree));
            tracked_expressions_.push(
                {pg::Evaluator(entry.tree), pg::Equality({"", entry.type(), -1, collation})});
        } else if (!definition.filled.contains(entry.column()))
            tracked_columns_.push(entry.column());
    for (int column = 0; column < definition.columns.size(); column++)
        if (definition.rules.strategy == Strategy::timestamp || tracked_columns_.contains(column))
            watched_columns_.push(column);
    TupleDesc columns = pg::descriptor_of(definition.columns);
    expression_inputs_ = {pg::make_virtual_slot(columns), pg::make_virtual_slot(columns)};
}

bool Judge::differ(const pg::Vec<int> &columns, const TupleTableSlot *row, const TupleTableSlot *other,
                   int other_first_column) const {
    return std::ranges::any_of(columns, [&](int column) {
        return !equalities_[column](pg::get(row, candidates_.source_fields.columns + column),
                                    pg::get(other, other_first_column + column));
    });
}

bool Judge::expressions_differ(const TupleTableSlot *row) {
    if (tracked_expressions_.empty())
        return false;
    TupleTableSlot *given = expression_inputs_[0];
    TupleTableSlot *current = expression_inputs_[1];
    for (int column = 0; column < definition_.columns.size(); column++) {
        pg::set(given, column, pg::get(row, candidates_.source_fields.columns + column));
        pg::set(current, column, pg::get(values_.row, values_.first_column + column));
    }
    for (int column : definition_.filled)
        pg::set(current, column, pg::get(given, column));
    return std::ranges::any_of(tracked_expressions_, [&](const TrackedExpression &expression) {
        return !expression.equal(expression.evaluate(given), expression.evaluate(current));
    });
}

Difference Judge::difference(TupleTableSlot *row) {
    if (differ(tracked_columns_, row, values_.row, values_.first_column) || expressions_differ(row))
        return Difference::tracked;
    bool overwritable =
        values_.overwritten_by
            ? differ(definition_.overwritable, row, values_.overwritten_by, candidates_.source_fields.columns)
            : differ(definition_.overwritable, row, values_.row, values_.first_column);
    return overwritable ? Difference::overwritable : Difference::none;
}

bool Judge::are_alike(const TupleTableSlot *a, const TupleTableSlot *b) const {
    const SourceFields &fields = candidates_.source_fields;
    for (int column = 0; column < equalities_.size(); column++)
        if (!equalities_[column](pg::get(a, fields.columns + column), pg::get(b, fields.columns + column)))
            return false;
    return pg::is_true(pg::get(a, fields.deleted)) == pg::is_true(pg::get(b, fields.deleted));
}

void Judge::begin(TupleTableSlot *open, const Past &past) {
    history_ = {definition_.rules, open ? std::optional(candidates_.open_fields.version(open)) : std::nullopt,
                past};
    values_ = {open, candidates_.open_fields.columns};
    unwritten_.reset();
    awaits_update_ = history_.is_live();
    in_scope_ = open && pg::is_true(pg::get(open, candidates_.open_fields.in_scope));
}

void Judge::apply(TupleTableSlot *row) {
    const SourceFields &fields = candidates_.source_fields;
    Event event{pg::number_in(pg::get(row, fields.updated_at)),
                pg::number_in(pg::get(row, fields.first_valid_from)),
                pg::is_true(pg::get(row, fields.deleted))};
    if (history_.is_live() && !event.deleted)
        event.difference = difference(row);
    if (definition_.clock_repeats && event.updated_at && history_.is_live()) {
        auto end =
            definition_.history().scale.end_of_repetition(DatumGetInt64(pg::get(row, fields.rank).value));
        if (end && (event.deleted || differ(watched_columns_, row, values_.row, values_.first_column)))
            event.repeats_until = end;
    }
    perform(history_.apply(event), row);
}

void Judge::apply_absence() {
    if (Action action = history_.apply_absence(in_scope_); action.kind != Kind::keep)
        perform(action, values_.row);
}

void Judge::count_update(const TupleTableSlot *row) {
    candidates_.impact.updated++;
    for (int column : watched_columns_)
        updates_by_column[column] +=
            !equalities_[column](pg::get(row, candidates_.source_fields.columns + column),
                                 pg::get(values_.row, values_.first_column + column));
}

void Judge::check_can_start(const Action &action, const TupleTableSlot *key) const {
    const table::History &history = definition_.history();
    if (action.kind == Kind::refuse)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("key %s already changed at or after as_of %s", definition_.key().describe(key),
                       history.scale.text(definition_.rules.run_time)),
                errhint("Give a later as_of."));
    if (action.kind == Kind::insert)
        definition_.key().check_size(key);
    if (action.at >= history.open_end.value_or(END_TIMESTAMP) || action.at >= END_TIMESTAMP)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("key %s would change at or after the end of open versions",
                       definition_.key().describe(key)),
                errhint("Correct its times, or move valid_to_current with scd2_alter()."));
}

void Judge::perform(const Action &action, TupleTableSlot *row) {
    if (action.kind == Kind::keep || action.kind == Kind::skip || action.kind == Kind::overwrite) {
        (action.kind == Kind::skip ? counts.stale : counts.unchanged)++;
        if (action.kind == Kind::overwrite)
            values_.overwritten_by = row;
        return;
    }

    check_can_start(action, row);
    if (action.mistrusts_date && future_rows++ == 0)
        first_future_key = MemoryContextStrdup(context_, definition_.key().describe(row));
    (action.kind == Kind::insert   ? counts.inserted
     : action.kind == Kind::update ? counts.updated
                                   : counts.deleted)++;
    if (action.kind == Kind::update && std::exchange(awaits_update_, false))
        count_update(row);
    fallen_rows += action.date_fell;
    Impact &impact = candidates_.impact;
    impact.inserted += action.kind == Kind::insert;
    if (action.kind == Kind::remove && !definition_.rules.is_log()) {
        impact.deleted++;
        impact.live_in_scope += !in_scope_;
    }

    changes_.note_boundary(action.kind == Kind::remove ? values_.row : row, action.at);
    finish_version(action.at);
    unwritten_ = {action.at, action.updated_at, action.tombstone};
    // A tombstone keeps the values of the version before it.
    if (action.kind != Kind::remove)
        values_ = {row, candidates_.source_fields.columns};
    else if (!action.tombstone)
        values_ = {};
}

void Judge::finish_version(std::optional<Time> valid_to) {
    if (!values_.row)
        return;
    if (unwritten_)
        changes_.insert(values_, *unwritten_, valid_to);
    // A log's rows may overwrite a value and then put it back, which is no change.
    else if (values_.overwritten_by &&
             differ(definition_.overwritable, values_.overwritten_by, values_.row, values_.first_column)) {
        changes_.overwrite(values_, valid_to);
        counts.overwritten++;
        counts.unchanged--;
    } else if (valid_to)
        changes_.close(values_.row, *valid_to);
}

} // namespace scd2::snapshot
