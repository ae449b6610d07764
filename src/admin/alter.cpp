// scd2_alter(). Each option is a step that leaves a whole layout behind.
#include "admin/call.h"
#include "admin/new_key.h"
#include "admin/validate.h"
#include "pg/compat.h"
#include "pg/transaction.h"
#include "runlog/past_run.h"
#include "store/timeline.h"
#include "table/adopt.h"
#include "table/cluster.h"
#include "table/indexes.h"
#include "table/lock.h"
#include "table/views/upkeep.h"

extern "C" {
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
}

namespace scd2::admin {
namespace {

using table::Meta;

// How often each problem occurs. Those that dbt left are tolerated, but no change may add one.
class ProblemCounts {
public:
    ProblemCounts(const table::History &history, const table::Key &key) {
        MemoryContext context = CurrentMemoryContext;
        store::Scan versions(history, key);
        pg::with_new_snapshot([&] {
            find_problems(versions, false, [&](const Problem &problem) {
                Kind *kind = find(problem.name);
                if (!kind)
                    kind = &kinds_.push(
                        {problem.name, 0,
                         MemoryContextStrdup(context, psprintf("For key %s, %s.", key.describe(problem.key),
                                                               problem.detail))});
                kind->count++;
            });
        });
    }

    void check_no_worse_than(const ProblemCounts &before, const char *option, const char *table) const {
        for (const Kind &kind : kinds_)
            if (const Kind *known = before.find(kind.name); !known || known->count < kind.count)
                ereport(ERROR, errcode(sqlstate_of(kind.name)),
                        errmsg("the new %s would break an invariant of %s: %s", option, table, kind.name),
                        errdetail_internal("%s", kind.example),
                        errhint("Check %s, or correct those versions first.", option));
    }

private:
    struct Kind {
        const char *name;
        int64 count;
        const char *example;
    };

    Kind *find(const char *name) const {
        Kind *found =
            std::ranges::find_if(kinds_, [&](const Kind &kind) { return pg::same(kind.name, name); });
        return found == kinds_.end() ? nullptr : found;
    }

    static int sqlstate_of(std::string_view problem) {
        return problem == "null_key"         ? ERRCODE_NOT_NULL_VIOLATION
               : problem.ends_with("period") ? ERRCODE_CHECK_VIOLATION
                                             : ERRCODE_UNIQUE_VIOLATION;
    }

    pg::Vec<Kind> kinds_;
};

class Alteration {
public:
    Alteration(table::History &history, LoggedCall &logged, pg::ResultRows &result)
        : history_(history), run_(logged.run), memory_(logged.memory), logged_(logged), result_(result) {}

    void rename_meta_columns(Jsonb *meta_columns) {
        const table::MetaNames old_names = history_.layout.meta;
        const table::MetaNames new_names = old_names.with(meta_columns);
        pg::Vec<Meta> renamed;
        for (Meta meta : table::all_meta) {
            if (pg::find_column(history_.columns(), new_names[meta]) >= 0)
                ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
                        errmsg("%s already has a column \"%s\"", history_.sql, new_names[meta]),
                        errhint("Choose another name, or rename that column first."));
            if (!pg::same(old_names[meta], new_names[meta]))
                renamed.push(meta);
        }
        if (renamed.empty())
            return;

        // By way of spare names, so that two columns can swap theirs.
        auto spare = [&](Meta meta) { return psprintf("%s %d", history_.layout.id, static_cast<int>(meta)); };
        auto rename = [&](Meta meta, const char *from, const char *to) {
            if (history_.column(meta))
                pg::run(psprintf("ALTER TABLE %s RENAME %s TO %s", history_.sql, quote_identifier(from),
                                 quote_identifier(to)));
        };
        for (Meta meta : renamed)
            rename(meta, old_names[meta], spare(meta));
        for (Meta meta : renamed) {
            rename(meta, spare(meta), new_names[meta]);
            report("meta_columns", old_names[meta], new_names[meta], 0);
        }
        table::Key key = history_.key();
        history_.layout.meta = new_names;
        table::adopt(history_, key);
    }

    void move_open_end(const char *text) {
        std::optional<Timestamp> end;
        if (pg_strcasecmp(pg::trim(text), "null") != 0)
            end = history_.scale.parse(text, "valid_to_current");
        if (end == history_.open_end)
            return;
        if (end)
            check_free_for_open_end(*end);

        table::Key key = history_.key();
        table::drop_open_indexes(history_, key);
        int64 changed = 0;
        table::cluster().portably(history_, [&] {
            changed = pg::run(pg::fill("UPDATE {table} SET {valid_to} = {end} WHERE {open}",
                                       {{"table", history_.sql},
                                        {"valid_to", history_.meta_sql(Meta::valid_to)},
                                        {"end", end ? history_.scale.sql(*end) : "NULL"},
                                        {"open", history_.is_open_sql()}}))
                          .count;
        });
        const char *new_end = end ? history_.scale.text(*end) : nullptr;
        report("valid_to_current", std::exchange(history_.layout.valid_to_current, new_end), new_end,
               changed);
        table::adopt(history_, key);
        table::ensure_open_indexes(history_, key);
    }

    // Zoneless times are converted, so that each means the same instant as before.
    void change_zone(const char *name) {
        const pg::TimeScale from = history_.scale;
        const pg::TimeScale to{from.type, pg::find_zone(name)};
        if (pg::same_zone(from.zone, to.zone))
            return;
        table::Key key = history_.key();
        auto convert = [&](Timestamp time) { return to.from_instant(from.to_instant(time)); };
        int64 changed = 0;
        if (from.type == TIMESTAMPOID) {
            changed =
                retime("time_zone", {}, [&](std::span<Version> versions, store::Edits &edits, Moved moved) {
                    for (const Version &stored : versions) {
                        Version version = stored;
                        version.period.start = convert(version.period.start);
                        version.period.end = convert(version.period.end);
                        // Except in a tombstone, updated_at is the source's own value.
                        if (version.tombstone && version.updated_at)
                            version.updated_at = convert(*version.updated_at);
                        if (version.period.dated)
                            edits.put(version, stored);
                        moved(stored, version.period);
                    }
                });
            if (memory_.pruned_until)
                memory_.pruned_until = convert(*memory_.pruned_until);
            memory_.events = {};
        }
        report("time_zone", pg_get_timezone_name(from.zone), pg_get_timezone_name(to.zone), changed);
        std::optional<Timestamp> open_end = history_.open_end;
        history_.layout.zone = to.zone;
        table::adopt(history_, key);

        // Calls that say valid_to_current => '9999-12-31' now mean midnight in the new zone.
        if (open_end && from.type == TIMESTAMPTZOID) {
            const pg::TimeScale old_clock{TIMESTAMPOID, from.zone};
            move_open_end(old_clock.text(old_clock.from_instant(*open_end)));
        }
    }

    void change_key(const char *list, const char *fill_from) {
        const table::Key old_key = history_.key();
        const ProblemCounts before(history_, old_key);
        int64 filled = 0;
        if (fill_from)
            filled = fill_key_columns(history_, list, fill_from, run_.schema_changes);
        const table::Key key = parse_stored_key(history_, list);
        if (key.same_as(history_.key()))
            return;
        table::cluster().check_key(history_, key);
        ProblemCounts(history_, key).check_no_worse_than(before, "key", history_.sql);
        table::drop_indexes(history_, old_key);
        runlog::forget_undo_records(history_);
        memory_.key_types = runlog::unproven_key;
        memory_.events = {};
        reserve_ids(pg::run(psprintf("SELECT pg_catalog.max(%s) FROM %s", history_.meta_sql(Meta::valid_from),
                                     history_.sql))
                        .number(0, 0));
        report("key", pg::join(pg::names_of(old_key.values())), pg::join(pg::names_of(key.values())), filled);
        table::adopt(history_, key);
        table::ensure_open_indexes(history_, key);
        table::ensure_lookup_index(history_, key);
    }

    void backdate(const char *text) {
        const pg::Columns columns = history_.all_columns;
        const pg::Expression expression =
            pg::parse_expression(pg::quote_if_time(text, columns), columns, "t", "first_valid_from");
        if (!pg::TimeScale::converts(getBaseType(expression.type())))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("first_valid_from is of type %s, which is not a time",
                           format_type_be(expression.type())),
                    errhint("Give a column such as created_at, or a constant such as '-infinity'."));
        const pg::Evaluator evaluate(expression.tree);
        const pg::Vec<int> used = expression.columns_used();
        TupleTableSlot *row = pg::make_virtual_slot(pg::descriptor_of(columns));

        const pg::Columns read =
            history_.key().inputs(used.map([&](int position) { return columns[position]; }));
        auto backdate_key = [&](std::span<Version> versions, store::Edits &edits, Moved moved) {
            const Version first = *std::ranges::min_element(versions, {}, [](const Version &version) {
                return std::pair(!version.period.is_sound(), version.period.start);
            });
            for (int i = 0; i < used.size(); i++)
                pg::set(row, used[i], first.values[i]);
            const NullableDatum value = evaluate(row);
            if (value.isnull || first.tombstone || !first.period.is_sound())
                return;
            Period period = first.period;
            period.start =
                std::max(history_.scale.from(value.value, getBaseType(expression.type()), "first_valid_from"),
                         memory_.pruned_until.value_or(rules::minus_infinity));
            if (period.start >= first.period.start)
                return;
            store::Timeline timeline(versions, edits);
            timeline.settle(nullptr);
            std::ranges::min_element(timeline.settled, {}, [](const store::Settled &each) {
                return each.version.period.start;
            })->version.period.start = period.start;
            timeline.write();
            moved(first, period);
        };
        const int64 changed = retime("first_valid_from", read, backdate_key);
        if (changed > 0)
            table::adopt(history_, history_.key());
        result_.add({pg::text_value("first_valid_from"), pg::text_value(psprintf("backdated to %s", text)),
                     pg::nullable(changed)});
        changed_rows += changed;
    }

    int64 changed_rows = 0;

private:
    using Moved = pg::Callback<void(const Version &stored, const Period &now)>;
    // Adds the edits for one key's versions.
    using Convert = pg::Callback<void(std::span<Version>, store::Edits &, Moved)>;

    // Each reservation ends later than the last, so that the ids which avoid it differ too.
    void reserve_ids(std::optional<Timestamp> until) {
        std::optional<Timestamp> &reserved = history_.layout.ids_reserved_until;
        reserved =
            std::max(until, reserved ? std::optional(*reserved + (*reserved < DT_NOEND)) : std::nullopt);
    }

    // Refuses an outcome with more problems than before. Only a backdating reads columns. Store the layout
    // afterwards.
    int64 retime(const char *option, const pg::Columns &columns, Convert convert) {
        const table::Key key = history_.key();
        const bool backdates = !columns.empty();
        const ProblemCounts before(history_, key);
        std::optional<Timestamp> last_vacated;
        store::Edits edits(history_, key, {columns}, store::Edits::Shards::locked, false);
        // An undo could not take back the call's other changes.
        if (backdates && run_.schema_changes.empty()) {
            logged_.journal(key).watch(edits, true);
            run_.undo->can_be_undone = true;
        }
        runlog::BoundaryMoves moves(key, !backdates);
        auto moved = [&](const Version &stored, const Period &now) {
            moves.add(stored.key, stored.period, now);
            if (stored.period.start != now.start)
                last_vacated = std::max(last_vacated, std::optional(stored.period.start));
        };
        pg::with_new_snapshot([&] {
            store::Scan reader(history_, key);
            reader.each_key({.addresses = true, .columns = columns},
                            [&](std::span<Version> versions) { convert(versions, edits, moved); });
            store::apply(edits, reader.progress);
        });
        edits.end();
        ProblemCounts(history_, key).check_no_worse_than(before, option, history_.sql);
        if (edits.changed > 0)
            moves.update_undo_records(history_);
        moves.end();
        if (last_vacated)
            reserve_ids(last_vacated);
        return edits.changed;
    }

    void check_free_for_open_end(Timestamp end) const {
        const char *shown = history_.scale.text(end);
        if (end <= history_.scale.from_instant(GetCurrentTimestamp()))
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("valid_to_current %s is not in the future", shown),
                    errhint("Give a time such as 9999-12-31 or infinity, or the word null."));
        pg::Result late{};
        pg::with_fixed_settings([&] {
            late = pg::run(pg::fill(R"(
                SELECT FROM {table} WHERE {valid_from} >= {end} OR ({valid_to} >= {end} AND NOT {open}) LIMIT 1)",
                                    {{"table", history_.sql},
                                     {"valid_from", history_.meta_sql(Meta::valid_from)},
                                     {"valid_to", history_.meta_sql(Meta::valid_to)},
                                     {"end", history_.scale.sql(end)},
                                     {"open", history_.is_open_sql()}}));
        });
        if (late.count > 0)
            ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
                    errmsg("%s has versions that start or end at or after %s", history_.sql, shown),
                    errhint("Give a later valid_to_current."));
    }

    void report(const char *option, const char *from, const char *to, int64 changed) {
        const char *detail = psprintf("from %s to %s", from ? from : "NULL", to ? to : "NULL");
        run_.schema_changes.push(psprintf("changed %s %s", option, detail));
        result_.add({pg::text_value(option), pg::text_value(detail), pg::nullable(changed)});
        changed_rows += changed;
    }

    table::History &history_;
    runlog::Run &run_;
    runlog::Memory &memory_;
    LoggedCall &logged_;
    pg::ResultRows &result_;
};

void alter(Call &call) {
    const auto options = table::LayoutOptions::from(call.arguments);
    const char *first_valid_from = call.arguments.text("first_valid_from");
    const char *fill_from = call.arguments.text("fill_from");
    if (fill_from && !options.key)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("fill_from needs a new key"),
                errhint("Give key too."));
    table::History history = call.open_target(ACL_UPDATE);
    if (!pg::owns_relation(history.relid))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(history.relid));
    check_adopted(history);
    table::check_sees_all_rows(history.relid);
    if (!options.key && !options.valid_to_current && !options.meta_columns && !options.time_zone &&
        !first_valid_from)
        ereport(
            ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("nothing to alter was given"),
            errhint("Give key, valid_to_current, meta_columns, time_zone or first_valid_from. To end open "
                    "versions with NULL, give valid_to_current => 'null', in quotes."));
    table::lock_views(history.relid);
    LockRelationOid(history.relid, AccessExclusiveLock);
    find_all_inheritors(history.relid, AccessExclusiveLock, nullptr);

    LoggedCall logged("alter", history, call);
    Alteration alteration(history, logged, *call.result);
    if (options.meta_columns)
        alteration.rename_meta_columns(options.meta_columns);
    if (options.time_zone)
        alteration.change_zone(options.time_zone);
    if (options.valid_to_current)
        alteration.move_open_end(options.valid_to_current);
    if (options.key)
        alteration.change_key(options.key, fill_from);
    if (first_valid_from)
        alteration.backdate(first_valid_from);
    table::keep_views(history, false);
    if (!logged.run.schema_changes.empty() && alteration.changed_rows > 0)
        logged.journal(history.key()).add_all_ids();
    logged.finish(alteration.changed_rows, 0);
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_alter) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::alter);
}
