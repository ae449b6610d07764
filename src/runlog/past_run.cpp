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
    enum { id_field, obstacle_field, in_effect_field, changes_field, clock_time_field };
    static SPIPlanPtr plan = nullptr;
    pg::Result run = run_as_owner(plan, R"(
        SELECT run_id,
               CASE WHEN action <> 'snapshot' THEN format('it is a call of scd2_%s(), not a snapshot', action)
                    WHEN undone_by IS NOT NULL THEN format('run %s has undone it already', undone_by)
                    WHEN NOT in_effect THEN NULL -- it wrote nothing, but keeps as_of from going back
                    WHEN finished_at < clock_timestamp() - $4 * interval '24 hours'
                        THEN format('it is more than %s days old', $4)
                    WHEN compared_columns IS NULL THEN 'scd2_alter() has changed the key since'
               END,
               in_effect, inserted + updated + deleted, clock_time
        FROM {schema}.scd2_run_log
        WHERE table_id = $1::uuid AND CASE WHEN $2 THEN run_id = $3 ELSE in_effect END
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
    changes = run.number(0, changes_field).value_or(0);
    clock_time_ = run.number(0, clock_time_field);

    static SPIPlanPtr later_plan = nullptr;
    pg::Result later = run_as_owner(later_plan, R"(
        SELECT coalesce(array_agg(DISTINCT name) FILTER (WHERE name IS NOT NULL), ARRAY[]::text[]),
               coalesce(bool_or(run_id > $2
                                AND (overwritten > 0 OR (arguments ->> 'overwrite_untracked')::boolean)), false)
        FROM {schema}.scd2_run_log LEFT JOIN unnest(compared_columns) AS name ON true
        WHERE table_id = $1::uuid AND run_id >= $2 AND in_effect)",
                                    {table_id_, id});
    compared_columns = pg::strings_of(later.value(0, 0).value_or(0));
    overwrites = DatumGetBool(later.value(0, 1).value_or(0));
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
            UndoRecord::read_marks(pg::get(row, 0).value, handler);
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
        simultaneous_ = sorted_marks("r.run_id > $2 AND r.run_at = undone.run_at");
    own_ = sorted_marks("r.run_id = $2");
    if (own_.empty())
        return;

    // Once a version has been erased, a later run may make the same boundary again. It is then that run's.
    auto *remade = pg::allocate<bool>(own_.size());
    each_mark("r.run_id > $2", [&](uint64 mark) {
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

std::optional<TimestampTz> PastRun::written_at_without() const {
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan, R"(
        SELECT max(run_at) FROM {schema}.scd2_run_log WHERE table_id = $1::uuid AND run_id <> $2 AND in_effect)",
                        {table_id_, id})
        .number(0, 0);
}

void PastRun::mark_undone(int64 by_run) const {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH marks AS (DELETE FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid AND run_id = $2)
        UPDATE {schema}.scd2_run_log SET in_effect = false, undone_by = $3
        WHERE table_id = $1::uuid AND run_id = $2)",
                 {table_id_, id, by_run});
}

BoundaryMoves::BoundaryMoves(const table::Key &key)
    : hash_of_(key.values()),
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
    if (!from.open)
        add_move(from.end, to.end);
}

void BoundaryMoves::update_undo_records(const table::History &history) const {
    moves_.expose("moves");
    SPIPlanPtr plan = nullptr;
    // Of several runs that claim a boundary, the last made it. Counting `old` empties the table before the
    // first new part goes in.
    run_as_owner(plan, R"(
        WITH runs AS (
            SELECT run_id, clock_time, finished_at FROM {schema}.scd2_run_log
            WHERE table_id = $1::uuid AND in_effect AND compared_columns IS NOT NULL
              AND finished_at >= now() - $2 * interval '24 hours'),
        unclocked AS (
            UPDATE {schema}.scd2_run_log SET clock_time = NULL WHERE table_id = $1::uuid AND clock_time IS NOT NULL),
        old AS (
            DELETE FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid RETURNING run_id, substr(marks, 1) AS marks),
        claims AS (
            SELECT new_mark, run_id FROM moves JOIN runs ON clock_time = old_time
            UNION ALL
            SELECT new_mark, run_id
            FROM (SELECT run_id, substr(marks, generate_series(1, length(marks), 8), 8) AS mark FROM old) AS marked
            JOIN moves ON int8send(old_mark) = mark),
        made AS (
            SELECT new_mark, max(run_id) AS run_id, row_number() OVER (ORDER BY max(run_id)) / $3 AS part
            FROM claims GROUP BY new_mark)
        INSERT INTO {schema}.scd2_undo_marks
        SELECT $1::uuid, run_id, part, finished_at, string_agg(int8send(new_mark), '')
        FROM made JOIN runs USING (run_id) WHERE (SELECT count(*) FROM old) >= 0
        GROUP BY run_id, part, finished_at)",
                 {history.layout.id, int64{undo_days}, int64{UndoRecord::marks_per_part}});
    SPI_freeplan(plan);
}

void forget_undo_records(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(plan, R"(
        WITH marks AS (DELETE FROM {schema}.scd2_undo_marks WHERE table_id = $1::uuid)
        UPDATE {schema}.scd2_run_log SET compared_columns = NULL
        WHERE table_id = $1::uuid AND compared_columns IS NOT NULL)",
                 {history.layout.id});
}

} // namespace scd2::runlog
