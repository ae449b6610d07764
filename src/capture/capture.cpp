#include "capture/capture.h"

#include "pg/compat.h"
#include "pg/transaction.h"
#include "runlog/positions.h"
#include "store/budget.h"

extern "C" {
#include "access/xact.h"
#include "access/xlog.h"
#include "common/hashfn.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "storage/standby.h"
#include "utils/snapmgr.h"
}

namespace scd2::capture {
namespace {

// Decoding can start only at a record of the running transactions, and the server writes one every 15 seconds
// at best. One of our own costs a few syncs, which is less than reading this much again.
constexpr XLogRecPtr restart_distance = 512 * 1024;
constexpr int patience_ms = 1000;

void refuse(const std::optional<Obstacle> &obstacle) {
    if (obstacle)
        obstacle->raise();
}

bool means_slot_is_unusable(const ErrorData &error) {
    constexpr std::array codes{ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_FILE, ERRCODE_DATA_CORRUPTED,
                               ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, ERRCODE_INTERNAL_ERROR};
    return std::ranges::count(codes, error.sqlerrcode) > 0;
}

bool has_written_to(Oid relid) {
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
    return pg::holds_lock(tag, RowExclusiveLock);
}

} // namespace

void check_server(const char *publication) {
    refuse(obstacle_in_server());
    find_publication(publication);
}

bool is_published(const char *publication, Oid source, bool required) {
    const Publication &found = find_publication(publication);
    const bool published = publishes(found, source);
    if (required && !published)
        unpublished(found, source).raise();
    return published;
}

void check_source(Oid source) {
    refuse(obstacle_in_rights(source));
}

void check_call(const char *publication, const snapshot::Run &run) {
    refuse(obstacle_in_table(find_publication(publication), run));
}

void forget(const char *job) {
    runlog::store_positions(slot_of(job), nullptr);
    drop_slot_at_commit(slot_of(job));
}

void prepare(const char *job, const char *publication) {
    if (!obstacle_in_server() && OidIsValid(get_publication_oid(publication, true)))
        ensure_slot(slot_of(job));
}

Capture::Capture(const char *job, const char *publication, bool dry_run)
    : slot_(slot_of(job)), dry_run_(dry_run),
      publication_(RecoveryInProgress() ? nullptr : GetPublicationByName(publication, true)),
      obstacle_(obstacle_in_server()) {
    if (publication_) {
        state_ = state_of(slot_);
        origin_ = hash_combine64(hash_combine64(GetSystemIdentifier(), GetWALInsertionTimeLine()),
                                 publication_->oid);
    }
    const runlog::StoredPositions stored = runlog::read_positions(slot_);
    positions_are_committed_ = stored.committed && (stored.packed || !IsolationUsesXactSnapshot());
    for (const Position &position : unpack(stored.packed)) {
        if (state_ && position.fixed.origin == origin_ && position.fixed.resume_at >= state_->confirmed)
            positions_.push(position);
        else if (!RecoveryInProgress())
            lost_.push(position.fixed.history);
        if (has_written_to(position.fixed.history))
            written_here_.push(position.fixed.history);
    }
    if (!state_)
        return;
    if (!dry_run && GetXLogInsertRecPtr() - state_->restart > restart_distance)
        LogStandbySnapshot();
    // This also makes the stored positions durable, before the slot gives up what lies behind them.
    started_at_ = flush_log();
}

// A transaction that was already writing the table when it came into the publication, or that was just
// committing when the slot started, has changes that the slot will never deliver. Such a one holds a lock.
bool Capture::outwait_writers_of(Oid source) {
    if (!waits_until_)
        waits_until_ = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms);
    pg::Vec<VirtualTransactionId> writers;
    for (Oid part : family_of(source)) {
        LOCKTAG tag;
        SET_LOCKTAG_RELATION(tag, MyDatabaseId, part);
        int count = 0;
        VirtualTransactionId *holders = GetLockConflicts(&tag, ShareLock, &count);
        for (const VirtualTransactionId &holder : std::span(holders, count))
            writers.push(holder);
        pfree(holders);
    }
    for (const VirtualTransactionId &writer : writers)
        while (!VirtualXactLock(writer, false)) {
            if (GetCurrentTimestamp() > waits_until_)
                return false;
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 2, PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        }
    return true;
}

CapturedTable *Capture::watch(Oid source, Oid history) {
    CapturedTable table{source, history, publication_,
                        publication_ && OidIsValid(source) && publishes(*publication_, source)};
    table.lost_position = lost_.contains(history);
    table.written_here = written_here_.contains(history);
    for (const Position &position : positions_)
        if (position.fixed.history == history && position.fixed.source == source)
            table.previous = &position;
        else if (position.fixed.history == history)
            table.lost_position = true;
    if (!table.is_published && !table.previous && !table.lost_position)
        return nullptr;

    if (state_ && OidIsValid(source)) {
        table.fabric = Fabric::of(*publication_, source);
        table.doubts_until = table.previous ? table.previous->fixed.doubts_until : InvalidTransactionId;
        // Under a snapshot that is taken already, waiting is of no use.
        if (!dry_run_ && (!table.previous || table.fabric.has_leaves_beyond(table.previous->fabric)) &&
            (IsolationUsesXactSnapshot() || !outwait_writers_of(source)))
            table.doubts_until = ReadNextTransactionId();
    }
    return tables_.push(pg::make<CapturedTable>(table));
}

// A slot cannot go back, so it moves only to where a committed run has got.
XLogRecPtr Capture::needed_from() const {
    if (dry_run_ || !positions_are_committed_)
        return InvalidXLogRecPtr;
    XLogRecPtr oldest = started_at_;
    for (const Position &position : positions_)
        oldest = std::min(oldest, position.fixed.resume_at);
    return oldest;
}

void Capture::read(TimestampTz clock) {
    clock_ = clock;
    if (!state_ || obstacle_)
        return;
    GetTopTransactionId();
    seen_ = Seen::by(GetActiveSnapshot());
    Pass pass{slot_,       publication_->name,          needed_from(),
              started_at_, SharedInvalidMessageCounter, flush_log(),
              nullptr};
    auto *router = pg::make<Router>(*publication_, seen_, clock, pass.until);
    for (const Position &position : positions_) {
        CapturedTable **table = std::ranges::find(tables_, &position, &CapturedTable::previous);
        if (table == tables_.end()) {
            router->add(position, nullptr);
            continue;
        }
        (*table)->backlog =
            pg::make<Backlog>(position, std::max(64, store::list_kilobytes() / tables_.size()));
        router->add(position, (*table)->backlog);
        pass.from = std::min(pass.from, position.fixed.resume_at);
        pass.listener = router_ = router;
    }

    auto is_as_it_was = [&](const Position &position) {
        return std::ranges::any_of(tables_, [&](const CapturedTable *table) {
            return table->previous == &position && table->fabric.shape == position.fabric.shape;
        });
    };
    if (std::ranges::all_of(positions_, is_as_it_was))
        router->narrow_to(tables_.map([](const CapturedTable *table) { return table->source; }));

    ErrorData *error = pg::attempt([&] { decode(pass); });
    if (error && means_slot_is_unusable(*error))
        lose_slot(*error);
    else
        failure_ = error;
}

void Capture::lose_slot(const ErrorData &error) {
    ereport(WARNING, errmsg("slot \"%s\" cannot be read: %s", slot_, error.message),
            errdetail("The next run starts with a new one."));
    if (!dry_run_)
        drop_slot(slot_);
    state_.reset();
    positions_.clear();
    for (CapturedTable *table : tables_)
        table->lost_position |= std::exchange(table->previous, nullptr) != nullptr;
}

std::optional<int64> Capture::finish(CapturedTable &table, snapshot::Run &run, TimestampTz clock) const {
    if (table.is_published || table.previous) {
        refuse(obstacle_);
        refuse(obstacle_in_rights(table.source));
        if (failure_)
            ReThrowError(failure_);
    }
    return table.finish(run, clock, state_.has_value());
}

Position Capture::position_after(const CapturedTable &table) const {
    Position position{*table.next, seen_, table.fabric};
    Position::Fixed &fixed = position.fixed;
    fixed.origin = origin_;
    fixed.resume_at = router_ ? router_->resume_at : started_at_;
    if (TransactionIdIsValid(table.doubts_until) && !seen_.contains_all_before(table.doubts_until))
        fixed.doubts_until = table.doubts_until;
    fixed.writer = GetTopTransactionId();
    fixed.wrote_from = started_at_;
    fixed.wrote_until = GetXLogInsertRecPtr();

    // What a comparison found is dated at the run time, and every later change of the job must follow it.
    fixed.last_time = std::ranges::any_of(tables_, &CapturedTable::comparison_wrote) ? clock_ : DT_NOBEGIN;
    for (const Position &other : positions_)
        if (!table.previous || table.previous == &other)
            fixed.last_time =
                std::max(fixed.last_time, router_ ? router_->last_time_of(other) : other.fixed.last_time);
    return position;
}

// The server would take the slot from all tables at max_slot_wal_keep_size, and each run reads what is held.
bool Capture::has_failed_too_long(const Position &position) const {
    constexpr int fewest_failures = 3;
    constexpr int usual_megabytes = 1024;
    const uint64 limit =
        uint64{1024} * 1024 * (max_slot_wal_keep_size_mb < 0 ? usual_megabytes : max_slot_wal_keep_size_mb);
    return position.fixed.failures >= fewest_failures &&
           (started_at_ - position.fixed.resume_at > limit / 2 ||
            clock_ - position.fixed.run_at > USECS_PER_DAY);
}

void Capture::save(const pg::Vec<Oid> &failed_histories, bool whole_job, bool before_erasure) {
    pg::Vec<Position> next;
    for (const CapturedTable *table : tables_) {
        if (table->backlog)
            table->backlog->end();
        if (table->next && !failed_histories.contains(table->history))
            next.push(position_after(*table));
    }
    if (dry_run_)
        return;
    for (Position position : positions_) {
        const Oid history = position.fixed.history;
        const bool failed = failed_histories.contains(history);
        position.fixed.failures += failed;
        if (failed && before_erasure)
            ereport(WARNING, errmsg("the pending changes of %s are given up", pg::relation_sql(history)),
                    errdetail("They cannot be applied now, and later they could bring back what is erased."),
                    errhint("To keep them, roll back, mend what fails the table, and erase again."));
        else if (failed && has_failed_too_long(position))
            ereport(WARNING, errmsg("the log is no longer kept for %s, which keeps failing",
                                    pg::relation_sql(history)));
        else if (failed || (!whole_job && std::ranges::count(tables_, history, &CapturedTable::history) == 0))
            next.push(position);
    }
    runlog::store_positions(slot_, pack(next));

    if (next.empty() && (obstacle_ || !publication_))
        drop_slot_at_commit(slot_);
    else if (!state_ && !obstacle_ && publication_)
        ereport(WARNING, errmsg("the job has no replication slot yet, so its tables were compared"),
                errhint("Call scd2_run() in a transaction that has written nothing before it."));
}

} // namespace scd2::capture
