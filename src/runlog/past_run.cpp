#include "runlog/past_run.h"

#include "runlog/access.h"

namespace scd2::runlog {
namespace {

[[noreturn]] void refuse(int sqlstate, const char *message, const char *hint) {
    ereport(ERROR, errcode(sqlstate), errmsg_internal("%s", message), errhint("%s", hint));
}

constexpr const char *see_runs = "scd2_runs lists the runs.";
constexpr const char *use_backup = "Restore the affected keys from a backup.";

} // namespace

PastRun::PastRun(const table::History &history, std::optional<int64> run_id) : table_id_(history.layout.id) {
    enum {
        id_field,
        obstacle_field,
        in_effect_field,
        boundaries_field,
        clock_time_field,
        backdated_field,
        edited_field
    };
    static SPIPlanPtr plan = nullptr;
    pg::Result run = run_as_owner(plan, R"(
        SELECT run_id,
               CASE WHEN undone_by IS NOT NULL THEN format('run %s has undone it already', undone_by)
                    WHEN NOT in_effect AND action = 'snapshot' THEN NULL -- it wrote nothing, but is an observation
                    WHEN NOT in_effect THEN format('it is a call of scd2_%s() that kept nothing', action)
                    WHEN finished_at < clock_timestamp() - $4 * interval '24 hours'
                        THEN format('it is more than %s days old', $4)
                    WHEN compared_columns IS NULL THEN 'scd2_alter() has changed the key or the time zone since'
               END,
               in_effect, coalesce(boundaries, inserted + updated + deleted), clock_time, action = 'alter',
               EXISTS (SELECT FROM {schema}.scd2_kept k
                       WHERE (k.table_id, kind, k.run_id) = (r.table_id, 'edits', r.run_id))
        FROM {schema}.scd2_run_log r
        WHERE table_id = $1::uuid AND CASE WHEN $2 THEN run_id = $3 ELSE in_effect AND action = 'snapshot' END
        ORDER BY run_id DESC LIMIT 1)",
                                  {table_id_, run_id.has_value(), run_id.value_or(0), int64{undo_days}});
    if (run.count == 0 && run_id)
        refuse(ERRCODE_INVALID_PARAMETER_VALUE,
               psprintf("%s has no run %lld", history.sql, static_cast<long long>(*run_id)), see_runs);
    if (run.count == 0)
        refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, psprintf("%s has no run to undo", history.sql),
               see_runs);
    if (const char *obstacle = run.text(0, obstacle_field))
        refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
               psprintf("cannot undo run %s: %s", run.text(0, id_field), obstacle),
               DatumGetBool(run.value(0, in_effect_field).value_or(0)) ? use_backup : see_runs);
    id = run.number(0, id_field).value_or(0);
    boundaries = run.number(0, boundaries_field).value_or(0);
    backdated = DatumGetBool(run.value(0, backdated_field).value_or(0));
    edited_past = DatumGetBool(run.value(0, edited_field).value_or(0));
    clock_time_ = run.number(0, clock_time_field);

    static SPIPlanPtr later_plan = nullptr;
    pg::Result later = run_as_owner(later_plan, R"(
        SELECT coalesce(array_agg(DISTINCT name) FILTER (WHERE name IS NOT NULL AND in_effect
                                                           AND (run_id = $2 OR action = 'snapshot')), ARRAY[]::text[]),
               bool_or(run_id > $2 AND in_effect AND (overwritten > 0 OR (arguments ->> 'overwrite_untracked')::boolean)),
               bool_or(run_id > $2 AND in_effect AND coalesce(undoes < $2, true)),
               bool_or(action = 'prune')
        FROM {schema}.scd2_run_log LEFT JOIN unnest(compared_columns) AS name ON true
        WHERE table_id = $1::uuid AND run_id >= $2)",
                                    {table_id_, id});
    compared_columns = pg::strings_of(later.value(0, 0).value_or(0));
    overwrites = DatumGetBool(later.value(0, 1).value_or(0));
    is_last = !DatumGetBool(later.value(0, 2).value_or(0));
    is_pruned = DatumGetBool(later.value(0, 3).value_or(0));
    load_marks();
}

void PastRun::load_marks() {
    auto each_mark = [&](const char *runs, pg::Callback<void(uint64)> handler) {
        const char *statement = psprintf(R"(
            SELECT marks FROM {schema}.scd2_run_log undone
            JOIN {schema}.scd2_run_log r USING (table_id)
            JOIN {schema}.scd2_undo_marks m ON (m.table_id, m.run_id) = (r.table_id, r.run_id)
            WHERE undone.table_id = $1::uuid AND undone.run_id = $2 AND %s)",
                                         runs);
        stream_as_owner(statement, {table_id_, id}, [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            for (Unpacker marks(pg::view_of(pg::get(row, 0).value)); marks.has_more();)
                handler(marks.number());
        });
    };
    // Counting first costs little, and keeps the memory to the marks' own size.
    auto sorted_marks = [&](const char *runs) {
        size_t count = 0;
        each_mark(runs, [&](uint64) { count++; });
        std::span marks(pg::allocate<uint64>(count), count);
        each_mark(runs, [&](uint64 mark) { marks[--count] = mark; });
        std::ranges::sort(marks);
        return marks;
    };
    if (clock_time_)
        simultaneous_ = sorted_marks(
            "r.run_id > $2 AND r.in_effect AND r.action = 'snapshot' AND r.run_at = undone.run_at");
    own_ = sorted_marks("r.run_id = $2");
    check_not_built_on();
    if (own_.empty())
        return;

    // Once a version has been erased, a later run may make the same boundary again. It is then that run's.
    auto *remade = pg::allocate<bool>(own_.size());
    each_mark("r.run_id > $2 AND r.in_effect AND r.action IN ('snapshot', 'correct')", [&](uint64 mark) {
        if (auto found = std::ranges::lower_bound(own_, mark); found != own_.end() && *found == mark)
            remade[found - own_.begin()] = true;
    });
    size_t kept = 0;
    for (size_t i = 0; i < own_.size(); i++)
        if (!remade[i])
            own_[kept++] = own_[i];
    own_ = own_.first(kept);
}

bool PastRun::made(Timestamp boundary, std::span<const uint64> key_hashes) const {
    auto among = [&](std::span<uint64> marks) {
        return !marks.empty() && std::ranges::any_of(key_hashes, [&](uint64 hash) {
            return std::ranges::binary_search(marks, UndoRecord::mark(hash, boundary));
        });
    };
    return boundary == clock_time_ ? !among(simultaneous_) : among(own_);
}

// A later edit has copied or cut the versions that it touched, and taking them back would leave those pieces
// behind.
void PastRun::check_not_built_on() {
    auto each_edit = [&](const char *runs, pg::Callback<void(int64, uint64, Timestamp)> handler) {
        const char *statement = psprintf(R"(
            SELECT run_id, data FROM {schema}.scd2_kept JOIN {schema}.scd2_run_log USING (table_id, run_id)
            WHERE table_id = $1::uuid AND kind = 'edits' AND %s ORDER BY run_id DESC)",
                                         runs);
        stream_as_owner(statement, {table_id_, id}, [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            for (Unpacker in(pg::view_of(pg::get(row, 1).value)); in.has_more();) {
                const Entry edit = in.entry();
                handler(DatumGetInt64(pg::get(row, 0).value), edit.key, edit.time);
            }
        });
    };
    each_edit("run_id = $2", [&](int64, uint64 key, Timestamp time) { edits_.push({key, time}); });
    std::ranges::sort(edits_);
    each_edit("run_id > $2 AND in_effect AND action IN ('snapshot', 'correct')",
              [&](int64 later, uint64 key, Timestamp time) {
                  if (time == clock_time_ || std::ranges::binary_search(own_, UndoRecord::mark(key, time)) ||
                      std::ranges::binary_search(edits_, std::pair(key, time)))
                      refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                             psprintf("cannot undo run " INT64_FORMAT ": run " INT64_FORMAT
                                      " has changed the same versions since",
                                      id, later),
                             "Undo that run first, or mend the versions with scd2_correct().");
              });
}

Timestamp PastRun::first_edit(std::span<const uint64> key_hashes) const {
    Timestamp first = rules::infinity;
    for (uint64 hash : key_hashes)
        if (const auto edits = pg::equal_span(edits_, hash, &std::pair<uint64, Timestamp>::first);
            !edits.empty())
            first = std::min(first, edits.front().second);
    return first;
}

void PastRun::mark_undone(int64 by_run) const {
    static SPIPlanPtr plan = nullptr;
    // Along a chain of undos, every other call is in effect.
    run_as_owner(plan, R"(
        WITH RECURSIVE chain (run_id, undone_by) AS (
            VALUES ($2, $3)
            UNION ALL
            SELECT undoes, CASE WHEN chain.undone_by IS NULL THEN run_id END
            FROM chain JOIN {schema}.scd2_run_log USING (run_id) WHERE table_id = $1::uuid AND undoes IS NOT NULL),
        events AS (
            UPDATE {schema}.scd2_kept k SET kind = CASE WHEN undone_by IS NULL THEN 'events' ELSE 'forgotten' END,
                                            logged_at = clock_timestamp()
            FROM chain WHERE table_id = $1::uuid AND kind IN ('events', 'forgotten') AND k.run_id = chain.run_id)
        UPDATE {schema}.scd2_run_log r
        SET undone_by = chain.undone_by,
            in_effect = chain.undone_by IS NULL
                        AND (action = 'undo' OR inserted + updated + deleted + overwritten + coalesce(late, 0) > 0)
        FROM chain WHERE table_id = $1::uuid AND r.run_id = chain.run_id)",
                 {table_id_, id, by_run});
    static SPIPlanPtr times_plan = nullptr;
    // The next call finds observed_at in the log.
    run_as_owner(times_plan, R"(
        UPDATE {schema}.scd2_tables
        SET observed_at = NULL,
            written_at = (SELECT max(run_at) FROM {schema}.scd2_run_log
                          WHERE table_id = $1::uuid AND in_effect AND action = 'snapshot')
        WHERE table_id = $1::uuid)",
                 {table_id_});
}

BoundaryMoves::BoundaryMoves(const table::Key &key, bool all)
    : all_(all), hash_of_(key.values()),
      moves_({{"old_time", INT8OID}, {"old_mark", INT8OID}, {"new_mark", INT8OID}}, work_mem) {}

void BoundaryMoves::add(pg::Values key, const rules::Period &from, const rules::Period &to) {
    uint64 hash = hash_of_(key);
    auto add_move = [&](Timestamp old_time, Timestamp new_time) {
        TupleTableSlot *row = moves_.blank();
        pg::set(row, 0, pg::nullable(old_time));
        pg::set(row, 1, pg::present(UInt64GetDatum(UndoRecord::mark(hash, old_time))));
        pg::set(row, 2, pg::present(UInt64GetDatum(UndoRecord::mark(hash, new_time))));
        moves_.add(row);
    };
    add_move(from.start, to.start);
    if (!from.open && (all_ || from.end != to.end))
        add_move(from.end, to.end);
}

void BoundaryMoves::update_undo_records(const table::History &history) const {
    moves_.expose("moves");
    SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH runs AS (
            SELECT run_id, clock_time, finished_at FROM {schema}.scd2_run_log
            WHERE table_id = $1::uuid AND in_effect AND compared_columns IS NOT NULL
              AND finished_at >= now() - $2 * interval '24 hours'),
        old AS (SELECT run_id, part, substr(marks, 1) AS marks FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid),
        replaced AS (DELETE FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid AND $4),
        edits AS (DELETE FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'edits' AND $4 RETURNING run_id),
        unclocked AS (
            UPDATE {schema}.scd2_run_log
            SET clock_time = NULL,
                compared_columns = CASE WHEN run_id NOT IN (TABLE edits) AND action = 'snapshot' THEN compared_columns END
            WHERE table_id = $1::uuid AND $4),
        claims AS (
            SELECT new_mark, run_id FROM moves JOIN runs ON clock_time = old_time
            UNION
            SELECT new_mark, run_id
            FROM (SELECT run_id, substr(marks, generate_series(1, length(marks), 8), 8) AS mark FROM old) AS marked
            JOIN moves ON int8send(old_mark) = mark),
        made AS (
            SELECT *, (SELECT coalesce(max(part), 0) + 1 FROM old) + row_number() OVER (ORDER BY run_id) / $3 AS part
            FROM claims)
        INSERT INTO {schema}.scd2_undo_marks
        SELECT $1::uuid, run_id, part, finished_at, string_agg(int8send(new_mark), '')
        FROM made JOIN runs USING (run_id) GROUP BY run_id, part, finished_at)",
                 {history.layout.id, int64{undo_days}, int64{Parts::part_bytes / sizeof(uint64)}, all_});
    SPI_freeplan(plan);
}

void forget_undo_records(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH marks AS (DELETE FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid),
             kept AS (DELETE FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind IN ('edits', 'events', 'forgotten'))
        UPDATE {schema}.scd2_run_log SET compared_columns = NULL
        WHERE table_id = $1::uuid AND compared_columns IS NOT NULL)",
                 {history.layout.id});
}

} // namespace scd2::runlog
