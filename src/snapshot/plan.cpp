#include "snapshot/plan.h"

#include "pg/errors.h"

#include <xxhash.h>

namespace scd2::snapshot {
namespace {

pg::Vec<int> read_untracked(const Plan &plan, const char *list) {
    pg::Vec<int> untracked;
    for (const char *entry : pg::parse_list(list, plan.columns, "untracked_cols")) {
        int column = pg::parse_expression(entry, plan.columns, plan.alias(), "untracked_cols").column();
        if (column < 0)
            refuse_option(psprintf("invalid untracked_cols: %s", entry), "List columns, not expressions.");
        untracked.push_once(column);
    }
    return untracked;
}

// Empty means every column.
pg::Vec<pg::Expression> read_cols(const Plan &plan, const char *list) {
    const pg::Columns &columns = plan.columns;
    pg::Strings entries = pg::parse_list(list, columns, "cols");
    if (entries.empty())
        refuse_option("cols is empty", "Name the tracked columns, or leave cols out to track all.");
    if (entries.size() == 1 && pg::find_column(columns, entries[0]) < 0 &&
        (pg_strcasecmp(pg::trim(entries[0]), "all") == 0 || pg::same(pg::trim(entries[0]), "*")))
        return {};

    pg::Vec<pg::Expression> tracked;
    for (const char *entry : entries) {
        pg::Expression expression = pg::parse_expression(entry, columns, plan.alias(), "cols");
        if (expression.columns_used().empty())
            refuse_option(psprintf("tracked expression %s uses no column", entry),
                          "Name columns without single quotes around them.");
        if (std::ranges::none_of(
                tracked, [&](const pg::Expression &seen) { return equal(seen.tree, expression.tree); }))
            tracked.push(expression);
    }
    return tracked;
}

// Any spelling and order of the same list gives the same hash.
uint64 hash_of(const char *label, const pg::Strings &entries) {
    uint64 hash = 0;
    for (const char *entry : entries)
        if (entry)
            hash += XXH3_64bits_withSeed(entry, strlen(entry), XXH3_64bits(label, strlen(label)));
    return hash;
}

void choose_columns(Plan &plan, const Options &options) {
    const pg::Columns &columns = plan.columns;
    bool checks = options.strategy == Strategy::check;
    pg::Vec<int> untracked =
        options.untracked_cols ? read_untracked(plan, options.untracked_cols) : pg::Vec<int>();
    pg::Vec<pg::Expression> listed =
        checks && options.cols ? read_cols(plan, options.cols) : pg::Vec<pg::Expression>();
    plan.hash += hash_of("tracked", listed.map([](const pg::Expression &entry) { return entry.sql; })) +
                 hash_of("untracked", untracked.map([&](int column) { return columns[column].name; }));

    pg::Vec<int> listed_columns = listed.map([](const pg::Expression &entry) { return entry.column(); });
    pg::Vec<int> key_columns = plan.key().columns_used();
    plan.tracked = listed;
    for (int column = 0; column < columns.size(); column++) {
        if (untracked.contains(column) && listed_columns.contains(column))
            refuse_option(psprintf("column \"%s\" is in both cols and untracked_cols", columns[column].name),
                          "Take it out of one of them.");
        bool is_untracked =
            untracked.contains(column) || (!listed.empty() && !listed_columns.contains(column));
        if (checks && listed.empty() && !is_untracked)
            plan.tracked.push(pg::column_expression(columns, column));

        bool fills = options.on_new_column == OnNewColumn::fill && plan.target.evolution.fits[column].added;
        if (fills)
            plan.filled.push(column);
        if (fills || (options.overwrite_untracked && is_untracked && !key_columns.contains(column)))
            plan.overwritable.push(column);
    }
    if (options.overwrite_untracked && untracked.empty() && listed.empty())
        warn_unused("overwrite_untracked", "Every column is tracked. Give untracked_cols.");
}

// Over the table's columns as they will be, which include those that the source has lost.
const char *read_delete_scope(const Plan &plan, const char *text) {
    pg::Columns columns;
    columns.append(plan.columns);
    for (const pg::Column &column : plan.history().all_columns)
        if (pg::find_column(columns, column.name) < 0)
            columns.push(column);
    return pg::parse_predicate(text, columns, plan.alias(), "delete_scope").sql;
}

TimestampTz read_as_of(const Plan &plan, const Options &options, TimestampTz believable_until) {
    pg::TimeScale instants{TIMESTAMPTZOID, plan.history().scale.zone};
    TimestampTz as_of = instants.parse(options.as_of, "as_of");
    if (TIMESTAMP_NOT_FINITE(as_of))
        refuse_option("as_of must be finite", "To backdate first versions, give first_valid_from.");
    if (std::optional<TimestampTz> last = plan.target.memory.observed_at;
        last && as_of < *last && (!options.backfill || plan.rules.is_log()))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("as_of %s is earlier than the latest snapshot of %s", instants.text(as_of),
                       plan.history().sql),
                errdetail("That was at %s.", instants.text(*last)),
                errhint("Load extracts oldest first. For one that turned up late, pass backfill => true."));
    if (options.backfill && plan.history().scale.from_instant(as_of) < plan.rules.pruned_until)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("as_of %s lies in the time that was pruned from %s", instants.text(as_of),
                       plan.history().sql),
                errhint("Leave out the extracts from before %s.",
                        plan.history().scale.text(plan.rules.pruned_until)));
    if (as_of > believable_until)
        ereport(WARNING, errmsg("as_of %s is in the future", instants.text(as_of)),
                errhint("If that is a mistake, give this run's run_id to scd2_undo()."));
    return as_of;
}

TimestampTz believable_until(TimestampTz clock, Interval *max_future) {
    Datum until = 0;
    pg::rewording(
        [&] {
            pg::with_fixed_output([&] {
                until = DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(clock),
                                            IntervalPGetDatum(max_future));
            });
        },
        [](ErrorData &error) {
            if (pg::is_data_error(error))
                pg::restate(error, ERRCODE_INVALID_PARAMETER_VALUE, "max_future is too long",
                            "To believe any date, give '10000 years'.");
        });
    // Infinity is never believed.
    return std::min<TimestampTz>(DatumGetTimestampTz(until), END_TIMESTAMP - 2 * USECS_PER_DAY);
}

} // namespace

bool Plan::loads_row_by_row() const {
    return target.created && target.exists() && key().indexable && rules.on_duplicate == OnDuplicate::error &&
           !source.deleted_when;
}

void Plan::refuse_null_updated_at(pg::Values key_parts) const {
    ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
            errmsg("%s is NULL for key %s", source.updated_at ? source.updated_at->column.name : "updated_at",
                   key().describe(key_parts)),
            errhint("Use an expression that is never NULL, such as coalesce(updated_at, created_at)."));
}

pg::Column Plan::column_of(const Selected &output) const {
    pg::Column column = output.column;
    if (output.position < columns.size())
        column.type = getBaseType(columns[output.position].type);
    return column;
}

bool Plan::tracks_added_column() const {
    for (const pg::Expression &expression : tracked)
        for (int column : expression.columns_used())
            if (target.evolution.fits[column].added && !filled.contains(column))
                return true;
    return false;
}

Plan make_plan(const Options &options, const Source &source, const Target &target) {
    Plan plan;
    plan.source = source;
    plan.target = target;
    plan.columns = target.evolution.stored();
    plan.rules = {options.strategy, options.hard_deletes, options.on_duplicate};
    plan.rules.dated = source.updated_at.has_value();
    plan.clock_repeats = source.updated_at && target.history.scale.can_repeat(source.updated_at->column.type);
    plan.rules.pruned_until = target.memory.pruned_until.value_or(minus_infinity);
    // All events from the second time round of an hour share one time, and only their instants order them.
    if (plan.clock_repeats && plan.rules.is_log()) {
        plan.source.order_by = {*source.updated_at};
        plan.source.order_by.append(source.order_by);
    }
    choose_columns(plan, options);
    plan.least_guarded_ratio = std::min({plan.least_guarded_ratio, options.max_change_ratio.value_or(1),
                                         options.deleted_when ? options.max_delete_ratio : 1});
    if (options.delete_scope)
        plan.delete_scope_sql = read_delete_scope(plan, options.delete_scope);

    auto sql_of = [&](const std::optional<Selected> &output) {
        return output ? source.outputs[output->position] : nullptr;
    };
    plan.hash += hash_of("source", {source.from_sql}) + hash_of("updated_at", {sql_of(source.updated_at)}) +
                 hash_of("deleted_when", {sql_of(source.deleted_when)}) +
                 hash_of("delete_scope", {plan.delete_scope_sql}) +
                 hash_of("words", {psprintf("%d %d", int(options.strategy), int(options.hard_deletes))});
    return plan;
}

void set_run_time(Plan &plan, const Options &options, TimestampTz clock) {
    plan.run_time_is_clock = !options.as_of;
    const table::History &history = plan.history();
    TimestampTz believable = believable_until(clock, options.max_future);
    TimestampTz run_at = options.as_of ? read_as_of(plan, options, believable) : clock;

    Rules &rules = plan.rules;
    rules.run_time =
        options.as_of ? history.scale.parse(options.as_of, "as_of") : history.scale.from_instant(clock);
    rules.believable_until = history.scale.from_instant(believable);
    // With no record of the last run, only the versions themselves can show that as_of goes backwards.
    std::optional<TimestampTz> last = plan.target.memory.written_at;
    rules.run_time_taken = options.as_of && (last ? run_at == *last : !plan.source.updated_at);

    if (history.open_end && *history.open_end <= std::max(rules.run_time, history.scale.from_instant(clock)))
        refuse_option(psprintf("valid_to_current %s is not in the future", history.layout.valid_to_current),
                      "Use a time that no version will reach, such as 9999-12-31 or infinity.");
    plan.run_at = run_at;
    const std::optional<TimestampTz> observed = plan.target.memory.observed_at;
    plan.backfills =
        options.backfill && !rules.is_log() && !plan.target.created && (!observed || run_at < *observed);
}

} // namespace scd2::snapshot
