// scd2_run(). Its stages: choose the tables, lock them all, take one snapshot and one run time, make each
// table's call in a subtransaction, and record how each went. jobs/turn.h explains the attempts.
#include "jobs/run.h"

#include "capture/capture.h"
#include "jobs/call.h"
#include "jobs/coverage.h"
#include "jobs/locks.h"
#include "pg/result_rows.h"
#include "pg/transaction.h"
#include "runlog/positions.h"
#include "snapshot/run.h"
#include "table/extension.h"

extern "C" {
#include "access/xact.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"
}

namespace scd2::jobs {
namespace {

struct Request {
    const char *job;    // null if the target alone is named
    const char *target; // null for all
    bool force;
    bool dry_run;
    bool aborts;
    bool erases = false; // next, so that no change may stay pending
};

// Whether the same call may well succeed when it is made again.
bool is_transient(const ErrorData &error) {
    constexpr std::array categories{ERRCODE_TRANSACTION_ROLLBACK, ERRCODE_INSUFFICIENT_RESOURCES,
                                    ERRCODE_SYSTEM_ERROR};
    return is_lock_conflict(error) ||
           std::ranges::count(categories, ERRCODE_TO_CATEGORY(error.sqlerrcode)) > 0;
}

// One table's part in an attempt.
struct Step {
    TrackedTable *table;
    const char *skipped = nullptr; // why
    bool prepared = false;         // its call got past its DDL
    bool altered = false;
    bool done = false;
    Oid history = InvalidOid;
    int64 call_hash = 0;
    ErrorData *error = nullptr;
    std::optional<int64> run_id;
    runlog::Counts counts;
    capture::CapturedTable *captured = nullptr;

    bool is_due() const { return !skipped && !error; }
    // Whether its call, once made, could be made again at no loss.
    bool is_idle() const { return !counts.wrote() && !altered && !table->definition->publication; }
};

class Attempt {
public:
    Attempt(const Request &request, const char *job, Turn &turn)
        : request_(request), job_(job), turn_(turn) {}

    // False if it had to give way.
    bool run(pg::ResultRows *result) {
        choose_tables();
        if (const char *publication = coverage_.publication_of(job_))
            capture_.emplace(job_, publication, request_.dry_run);
        if (!lock_all())
            return false;
        for (Step &step : steps_)
            if (step.is_due() && step.table->definition->publication)
                step.captured = capture_->watch(step.table->source, step.table->history);
        bool finished = false;
        pg::with_new_snapshot([&] { finished = call_all(GetCurrentTimestamp()); });
        if (!finished)
            return false;
        record();
        for (const Step &step : steps_)
            if (result)
                add_row(step, *result);
        return true;
    }

private:
    // A table that keeps meeting locks must not keep the others from finishing.
    static constexpr int most_restarts = 3;
    static constexpr int most_ms_to_repeat = 10;

    void choose_tables();
    bool lock_all();
    bool rehearse(Step &step);
    bool call_all(TimestampTz clock);
    bool call_from(int first, TimestampTz clock);
    bool call(Step &step, TimestampTz clock);
    void fail(Step &step, ErrorData *error) const;
    void record();
    static void add_row(const Step &step, pg::ResultRows &result);

    const Request &request_;
    const char *job_;
    Turn &turn_;
    MemoryContext context_ = CurrentMemoryContext;
    TimestampTz started_at_ = GetCurrentTimestamp();
    Coverage coverage_;
    pg::Vec<Step> steps_;
    std::optional<capture::Capture> capture_;
};

void Attempt::choose_tables() {
    if (!coverage_.has_job(job_))
        refuse_unknown_job(job_);
    coverage_.refresh(job_);
    pg::Vec<TrackedTable *> due;
    for (TrackedTable *table : coverage_.tables([&](const TrackedTable &each) {
             return pg::same(each.definition->job, job_) &&
                    (!request_.target || pg::same(each.target, request_.target) ||
                     pg::same(each.definition->target, request_.target));
         }))
        if (steps_.push({table, reason_to_skip(*table)}).is_due())
            due.push(table);
    if (request_.target && steps_.empty() && !coverage_.definition_of(request_.target))
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("job \"%s\" does not track %s", job_, request_.target),
                errhint("Give the name of the history table, as scd2_status shows it."));
    check_room_for_locks(due, job_);
}

bool Attempt::lock_all() {
    show_activity(psprintf("job %s, locking its tables", job_));
    for (Step &step : steps_) {
        CHECK_FOR_INTERRUPTS();
        const Turn::Setbacks *setbacks = turn_.setbacks_of(step.table->target);
        if (step.is_due() && setbacks && setbacks->error)
            fail(step, setbacks->error);
        const Access access = request_.dry_run               ? Access::read
                              : setbacks && setbacks->alters ? Access::alter
                                                             : Access::write;
        if (step.is_due() && !(lock_tables(turn_, *step.table, access) && rehearse(step)))
            return false;
    }
    return true;
}

// Planning the call locks whatever else it reads.
bool Attempt::rehearse(Step &step) {
    TrackedTable &table = *step.table;
    const bool reads_more = may_read_more(table);
    if (!reads_more && !table.definition->options.text("exclude_cols"))
        return true;
    ErrorData *error = try_alone([&] {
        as_defined(*table.definition, [&] {
            follow_excluded_columns(table, Lost::fails, context_);
            if (reads_more)
                quietly([&] { snapshot::Run(call_for(table, true, true)); });
        });
        return true;
    });
    if (error && is_lock_conflict(*error)) {
        turn_.pause_for(table.target);
        return false;
    }
    if (error)
        fail(step, error);
    return true;
}

bool Attempt::call_all(TimestampTz clock) {
    if (capture_) {
        show_activity(psprintf("job %s, reading the log", job_));
        capture_->read(clock);
    }
    for (int i = 0; i < steps_.size(); i++) {
        // A later table's failure may take this one's call back.
        while (steps_[i].is_due() && !steps_[i].done)
            if (!call_from(i, clock))
                return false;
    }
    return true;
}

// A table's DDL and its rows share a subtransaction, so a failure takes back both. Tables that had nothing to
// write leave theirs open for the next, since ending one costs time in proportion to all locks held, and over
// 64 of them slow other sessions' snapshots down.
bool Attempt::call_from(int first, TimestampTz clock) {
    const TimestampTz began = GetCurrentTimestamp();
    auto goes_on_after = [&](int i) {
        return i + 1 < steps_.size() && steps_[i].is_idle() && !steps_[i + 1].table->failed_run &&
               !TimestampDifferenceExceeds(began, GetCurrentTimestamp(), most_ms_to_repeat);
    };
    int last = first;
    bool locked = true;
    ErrorData *error = try_alone([&] {
        for (;; last++) {
            show_activity(psprintf("job %s, table %d of %d, %s", job_, last + 1, steps_.size(),
                                   steps_[last].table->target));
            locked = !steps_[last].is_due() || call(steps_[last], clock);
            if (!locked || !goes_on_after(last))
                return locked;
        }
    });
    if (!error) {
        for (int i = first; i <= last; i++)
            steps_[i].done = steps_[i].is_due();
        return locked;
    }
    Step &step = steps_[last];
    const char *target = step.table->target;
    if (is_lock_conflict(*error) && turn_.note_setback(target).count++ < most_restarts) {
        turn_.note_setback(target).alters |= !step.prepared;
        turn_.pause_for(target);
        return false;
    }
    fail(step, error);
    return true;
}

bool Attempt::call(Step &step, TimestampTz clock) {
    const TrackedTable &table = *step.table;
    Snapshot shared = GetActiveSnapshot();
    bool locked = false;
    pg::with_spi([&] {
        PassingLocks locks;
        if (locked = locks.take(turn_, table); !locked)
            return;
        as_defined(*table.definition, [&] {
            snapshot::Run run(call_for(table, request_.dry_run, request_.force));
            step.prepared = true;
            // The shared snapshot, but for what this transaction has done since.
            CommandCounterIncrement();
            PushCopiedSnapshot(shared);
            UpdateActiveSnapshotCommandId();
            step.run_id = step.captured ? capture_->finish(*step.captured, run, clock) : run.finish(clock);
            PopActiveSnapshot();
            step.counts = run.record.counts;
            step.history = run.plan().history().relid;
            step.call_hash = run.call_hash();
            step.altered = run.record.created || !run.record.schema_changes.empty();
        });
        locks.release(OidIsValid(table.history) ? InvalidOid : step.history);
    });
    return locked;
}

void Attempt::fail(Step &step, ErrorData *error) const {
    if (request_.aborts || (request_.erases && is_transient(*error))) {
        const char *where = psprintf("table %s of job \"%s\"", step.table->target, job_);
        error->context = error->context ? psprintf("%s\n%s", error->context, where) : pstrdup(where);
        turn_.raise(error);
    }
    step.error = error;
    step.run_id.reset();
}

void Attempt::record() {
    pg::Vec<Oid> failed;
    for (Step &step : steps_) {
        TrackedTable &table = *step.table;
        if (const ErrorData *error = step.error) {
            ereport(WARNING, errcode(error->sqlerrcode),
                    errmsg("%s failed: %s", table.target, error->message),
                    error->detail ? errdetail_internal("%s", error->detail) : 0,
                    error->hint ? errhint("%s", error->hint) : 0);
            if (!request_.dry_run)
                table.failed_run = step.run_id = runlog::record_failure(table, started_at_, describe(*error));
            failed.push(table.history);
            table.changed = true;
        } else if (step.done &&
                   (table.history != step.history || table.call_hash != step.call_hash || table.failed_run)) {
            table.history = step.history;
            table.call_hash = step.call_hash;
            table.failed_run.reset();
            table.changed = true;
        } else if (step.skipped && !table.lacks_key && !table.missing_since) {
            ereport(WARNING, errmsg("%s is skipped: %s", table.target, step.skipped),
                    errdetail("Its versions stay as they are."));
            table.missing_since = started_at_;
            table.failed_run.reset();
            table.changed = true;
        }
    }
    if (capture_)
        capture_->save(failed, !request_.target, request_.erases);
    if (!request_.dry_run)
        coverage_.save();
}

void Attempt::add_row(const Step &step, pg::ResultRows &result) {
    auto count = [&](int64 keys) { return step.is_due() ? pg::nullable(keys) : pg::null_value; };
    const runlog::Counts &counts = step.counts;
    result.add({pg::text_value(step.table->target),
                pg::text_value(step.error     ? "failed"
                               : step.skipped ? "skipped"
                                              : "done"),
                pg::nullable(step.run_id), count(counts.inserted), count(counts.updated),
                count(counts.deleted), count(counts.overwritten), count(counts.unchanged),
                count(counts.stale), count(counts.late),
                pg::text_value(step.error ? describe(*step.error) : step.skipped)});
}

const char *job_of(const Request &request) {
    if (request.job)
        return request.job;
    const Coverage coverage;
    if (const TrackedTable *table = coverage.table_of(request.target))
        return table->definition->job;
    const bool whole = schema_of_pattern(request.target);
    const Definition *pattern =
        coverage.definition_of(whole ? request.target : pattern_of(parts_of(request.target)->schemaname));
    return pattern ? pattern->job : "default";
}

Request read_request(const pg::NamedArguments &arguments) {
    const char *target = arguments.text("target");
    const char *on_error = arguments.text("on_error");
    return {.job = target && !arguments.text("job") ? nullptr : job_in(arguments),
            .target = target ? read_target(target) : nullptr,
            .force = arguments.flag("force"),
            .dry_run = arguments.flag("dry_run"),
            .aborts = on_error && pg::parse_word(on_error, {"continue", "abort"}, "on_error") == 1};
}

void run_job(const Request &request, pg::ResultRows *result) {
    if (!request.dry_run) {
        PreventCommandIfReadOnly("scd2_run()");
        pg::with_spi([&] {
            const char *job = job_of(request);
            if (const char *publication = Coverage().publication_of(job))
                capture::prepare(job, publication);
        });
    }
    Turn turn;
    turn.persist([&] {
        const char *job = job_of(request);
        return (request.dry_run || turn.take(lock_of_job(job))) && Attempt(request, job, turn).run(result);
    });
}

} // namespace

void apply_captured_changes(Oid history) {
    for (const runlog::Capturer &capturer : runlog::capturers_of(history)) {
        auto run = [&] {
            run_job({.job = capturer.job, .target = name_of(history), .erases = true}, nullptr);
        };
        capturer.role == GetUserId() ? run() : pg::as_role(capturer.role, run);
    }
}

} // namespace scd2::jobs

SQL_FUNCTION(scd2_run) {
    using namespace scd2;
    using namespace scd2::jobs;
    table::Extension::current();
    pg::ResultRows result(fcinfo);
    const Request request = read_request(pg::NamedArguments::of(fcinfo));
    run_job(request, &result);
    return 0;
}
