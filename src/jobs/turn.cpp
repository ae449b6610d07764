#include "jobs/turn.h"

#include "pg/settings.h"
#include "pg/spi.h"
#include "pg/transaction.h"

extern "C" {
#include "access/xact.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/resowner.h"
}

namespace scd2::jobs {
namespace {

// Views, functions and triggers take locks that nobody can list beforehand. If such a wait closes a cycle,
// this session finds that at once. If another session closes it, this one has left before that one looks.
void impatiently(pg::Callback<void()> body) {
    const int level = NewGUCNestLevel();
    pg::set_for_now("lock_timeout", psprintf("%d", std::max(1, DeadlockTimeout / 10)));
    const int usual = std::exchange(DeadlockTimeout, 1);
    PG_TRY();
    { body(); }
    PG_FINALLY();
    { DeadlockTimeout = usual; }
    PG_END_TRY();
    AtEOXact_GUC(true, level);
}

bool ends_statement(const ErrorData &error) {
    return error.sqlerrcode == ERRCODE_QUERY_CANCELED ||
           (error.sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE && IsolationUsesXactSnapshot());
}

} // namespace

Lock lock_of_job(const char *job) {
    return {psprintf("job %u %s", GetUserId(), job)};
}

void Turn::persist(pg::Callback<bool()> attempt) {
    patience_ms_ = LockTimeout;
    for (bool done = false; !done;) {
        CHECK_FOR_INTERRUPTS();
        ErrorData *error = try_alone([&] {
            wait();
            impatiently([&] { done = attempt(); });
            return done;
        });
        if (!error)
            continue;
        done = false;
        const bool conflict = is_lock_conflict(*error) && !is_final_;
        if (conflict && awaited_ && awaited_for_) {
            note_setback(awaited_for_).error = error;
            awaited_.reset();
        } else if (constexpr const char *own = "the tables of scd2";
                   conflict && !awaited_ && !note_setback(own).error)
            pause_for(own);
        else {
            show_activity(nullptr);
            ReThrowError(error);
        }
    }
    show_activity(nullptr);
}

void Turn::wait() {
    if (awaited_) {
        show_activity(psprintf("waiting for %s", awaited_for_ ? awaited_for_ : "its turn"));
        if (awaited_->name)
            pg::lock_name(awaited_->name);
        else
            LockRelationOid(awaited_->relid, awaited_->mode);
        awaited_.reset();
    } else if (pause_ms_ > 0) {
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, pause_ms_, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    }
}

bool Turn::take(const Lock &lock, const char *target) {
    if (lock.name ? pg::try_lock_name(lock.name) : ConditionalLockRelationOid(lock.relid, lock.mode))
        return true;
    auto kept = [&](const char *text) { return text ? MemoryContextStrdup(context_, text) : nullptr; };
    awaited_ = {kept(lock.name), lock.relid, lock.mode};
    awaited_for_ = kept(target);
    return false;
}

void Turn::raise(ErrorData *error) {
    is_final_ = true;
    ReThrowError(error);
}

void Turn::pause_for(const char *target) {
    pause_ms_ = std::clamp(pause_ms_ * 2, 50, 1000);
    show_activity(psprintf("waiting for %s", target));
    Setbacks &setbacks = note_setback(target);
    if (patience_ms_ == 0 || !TimestampDifferenceExceeds(setbacks.since, GetCurrentTimestamp(), patience_ms_))
        return;
    MemoryContext context = MemoryContextSwitchTo(context_);
    setbacks.error = try_alone([&]() -> bool {
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("what %s needs stayed locked for longer than lock_timeout", target));
    });
    MemoryContextSwitchTo(context);
}

Turn::Setbacks &Turn::note_setback(const char *target) {
    for (Setbacks *setbacks : setbacks_)
        if (pg::same(setbacks->target, target))
            return *setbacks;
    Setbacks *added = setbacks_.push(pg::allocate<Setbacks>(1, context_));
    return *added = {MemoryContextStrdup(context_, target), GetCurrentTimestamp()};
}

const Turn::Setbacks *Turn::setbacks_of(const char *target) const {
    Setbacks **found =
        std::ranges::find_if(setbacks_, [&](const Setbacks *each) { return pg::same(each->target, target); });
    return found == setbacks_.end() ? nullptr : *found;
}

ErrorData *try_alone(pg::Callback<bool()> body) {
    ErrorData *error = pg::try_subtransaction([&] {
        bool keep = false;
        pg::with_spi([&] { keep = body(); });
        return keep;
    });
    if (error && ends_statement(*error))
        ReThrowError(error);
    return error;
}

bool is_lock_conflict(const ErrorData &error) {
    return error.sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
           error.sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

void show_activity(const char *activity) {
    const char *query = debug_query_string ? debug_query_string : "";
    const auto query_id = pgstat_get_my_query_id();
    pgstat_report_activity(STATE_RUNNING, activity ? psprintf("/* scd2: %s */ %s", activity, query) : query);
    pgstat_report_query_id(query_id, true);
}

} // namespace scd2::jobs
