#include "citus/citus.h"

#include "citus/shard_source.h"
#include "citus/statements.h"
#include "store/edits.h"

extern "C" {
#include "utils/array.h"
}

namespace scd2::citus {
namespace {

using table::Meta;

const char *load_sql(const Plan &plan, const ShardSource &source) {
    const table::History &history = plan.history();
    const Rules &rules = plan.rules;
    const char *given_updated_at = source.time_sql(plan.source.updated_at);
    auto decided = [&](const char *function) {
        return psprintf("%s(%s, %s, %s, %s)", function_sql(function), history.scale.sql(rules.run_time),
                        history.scale.sql(rules.believable_until), given_updated_at,
                        source.time_sql(plan.source.first_valid_from));
    };
    const char *start = decided("scd2_first_valid_from");

    pg::Strings values =
        plan.columns.map([](const pg::Column &column) { return pg::column_sql("s", column.name); });
    values.push(psprintf("%s(%s, %s)", function_sql("scd2_version_id"), start,
                         pg::join(plan.key().sql(history.relid, "s"))));
    // A NULL that cannot be is stored as it is, for review_times() to find.
    values.push(rules.needs_updated_at() ? given_updated_at : decided("scd2_first_updated_at"));
    values.push(start);
    values.push(history.open_end ? history.scale.sql(*history.open_end) : source.time_sql(std::nullopt));
    if (history.column(Meta::is_deleted))
        values.push("'False'");
    return pg::fill(
        "INSERT INTO {table} ({columns}) SELECT {values} FROM {source}",
        {{"table", history.sql},
         {"columns",
          pg::join(pg::names_of(store::inserted_columns(history, {plan.columns})).map(quote_identifier))},
         {"values", pg::join(values)},
         {"source", source.from_sql()}});
}

// Finds what the coordinator would have noticed, had the rows passed through it.
void review_times(const Plan &plan, Outcome &outcome) {
    const table::History &history = plan.history();
    const table::Key &key = plan.key();
    const char *updated_at = history.meta_sql(Meta::updated_at);
    const char *odd = pg::fill("FROM {table} WHERE {updated_at} IS NULL OR {updated_at} > {believable}",
                               {{"table", history.sql},
                                {"updated_at", updated_at},
                                {"believable", history.scale.sql(plan.rules.believable_until)}});
    pg::Result counts = pg::run(psprintf("SELECT count(*), count(*) FILTER (WHERE %s > %s) %s",
                                         history.meta_sql(Meta::updated_at),
                                         history.scale.sql(plan.rules.believable_until), odd));
    int64 odd_rows = DatumGetInt64(counts.value(0, 0).value_or(0));
    outcome.future_rows = DatumGetInt64(counts.value(0, 1).value_or(0));
    if (odd_rows == 0)
        return;

    pg::Result first = pg::run(psprintf("SELECT %s %s ORDER BY %s NULLS FIRST LIMIT 1",
                                        pg::join(key.sql(history.relid)), odd, updated_at));
    TupleTableSlot *row = pg::make_virtual_slot(first.table->tupdesc);
    heap_deform_tuple(first.table->vals[0], first.table->tupdesc, row->tts_values, row->tts_isnull);
    if (odd_rows > outcome.future_rows)
        plan.refuse_null_updated_at(row);
    outcome.first_future_key = key.describe(row);
}

// Versions that the clock did not date need a mark each. The workers make those, and send them in bundles.
void collect_undo_marks(const Plan &plan, runlog::UndoRecord &undo) {
    const table::History &history = plan.history();
    const char *start = history.meta_sql(Meta::valid_from);
    pg::Select bundles(pg::fill(
        R"(
        SELECT array_agg(mark) FROM (SELECT {mark}({start}, {key}) AS mark FROM {table} WHERE {marked}) AS marks
        GROUP BY mark & 255)",
        {{"mark", function_sql("scd2_undo_mark")},
         {"start", start},
         {"key", pg::join(plan.key().sql(history.relid))},
         {"table", history.sql},
         {"marked",
          undo.clock_time ? psprintf("%s <> %s", start, history.scale.sql(*undo.clock_time)) : "true"}}));
    bundles.stream([&](TupleTableSlot *bundle) {
        slot_getallattrs(bundle);
        ArrayIterator marks = array_create_iterator(DatumGetArrayTypeP(pg::get(bundle, 0).value), 0, nullptr);
        for (NullableDatum mark; array_iterate(marks, &mark.value, &mark.isnull);)
            undo.add_mark(DatumGetUInt64(mark.value));
    });
}

} // namespace

bool load_on_workers(const Plan &plan, Outcome &outcome, pg::Progress &progress) {
    const table::History &history = plan.history();
    const Rules &rules = plan.rules;
    // Under such an as_of or max_future, only the coordinator can tell which rows are at fault.
    bool far_ahead =
        rules.is_future(rules.run_time) || (history.open_end && !rules.is_future(*history.open_end));
    if (!history.distribution || far_ahead)
        return false;
    ShardSource source(plan);
    if (!source.is_aligned() || !source.is_portable())
        return false;

    progress.begin("loading on the workers");
    outcome.counts.inserted = pg::run(load_sql(plan, source)).count;
    if (plan.source.updated_at)
        pg::with_fixed_settings([&] { review_times(plan, outcome); });
    if (plan.source.updated_at || plan.source.first_valid_from || !outcome.undo->clock_time)
        pg::with_fixed_settings([&] { collect_undo_marks(plan, *outcome.undo); });
    return true;
}

} // namespace scd2::citus
