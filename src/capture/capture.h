// Capture from the write-ahead log, as a job sees it. capture/position.h says why each change is applied
// once.
#pragma once

#include "capture/captured_table.h"
#include "capture/requirements.h"
#include "capture/router.h"
#include "capture/slot.h"

namespace scd2::capture {

// For scd2_track(). These raise what is missing, with the statement that supplies it.
void check_server(const char *publication);
bool is_published(const char *publication, Oid source, bool required);
void check_source(Oid source);
void check_call(const char *publication, const snapshot::Run &run);

// For a job that no longer has a publication.
void forget(const char *job);

// Before a run writes or locks anything: makes the job's slot if it has none.
void prepare(const char *job, const char *publication);

// One run of the current role's job. Its methods are called in this order.
class Capture {
public:
    // Before the run takes its tables' locks.
    Capture(const char *job, const char *publication, bool dry_run);

    // Once the table is locked, and before the snapshot is taken. Null for one that is simply compared.
    CapturedTable *watch(Oid source, Oid history);
    // Under the run's snapshot.
    void read(TimestampTz clock);
    // In place of Run::finish().
    std::optional<int64> finish(CapturedTable &table, snapshot::Run &run, TimestampTz clock) const;
    // If the run was not of the whole job, tables that had no part in it keep their positions. So do
    // those that failed, unless they are about to be erased from.
    void save(const pg::Vec<Oid> &failed_histories, bool whole_job, bool before_erasure);

private:
    bool outwait_writers_of(Oid source);
    XLogRecPtr needed_from() const;
    void lose_slot(const ErrorData &error);
    Position position_after(const CapturedTable &table) const;
    bool has_failed_too_long(const Position &position) const;

    const char *slot_;
    const bool dry_run_;
    const Publication *publication_;
    const std::optional<Obstacle> obstacle_;
    std::optional<SlotState> state_;
    uint64 origin_ = 0;
    XLogRecPtr started_at_ = InvalidXLogRecPtr;
    std::optional<TimestampTz> waits_until_;

    pg::Vec<Position> positions_; // those that the slot can go on from
    bool positions_are_committed_ = false;
    pg::Vec<Oid> lost_;         // the history tables of the others
    pg::Vec<Oid> written_here_; // by this transaction
    pg::Vec<CapturedTable *> tables_;

    TimestampTz clock_ = 0;
    Seen seen_;
    Router *router_ = nullptr;
    ErrorData *failure_ = nullptr; // of reading the log
};

} // namespace scd2::capture
