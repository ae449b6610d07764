// A logged snapshot that is to be undone.
#pragma once

#include "rules/period.h"
#include "runlog/log.h"

namespace scd2::runlog {

class PastRun {
public:
    // The given run, or else the last that is in effect. Raises an error that says why, if it cannot be
    // undone.
    PastRun(const table::History &history, std::optional<int64> run_id);

    // Whether the run put this boundary on a key's timeline. There is a hash for each spelling of the key.
    bool made(Timestamp boundary, std::span<const uint64> key_hashes) const;
    // If not, any hash will do.
    bool needs_keys() const { return !own_.empty() || !simultaneous_.empty(); }

    // The run time of the last snapshot that is still in effect without this one.
    std::optional<TimestampTz> written_at_without() const;
    void mark_undone(int64 by_run) const;

    int64 id;
    int64 changes;
    // By this run or any later one.
    pg::Strings compared_columns;
    // Whether a later run overwrote untracked columns, or filled new ones.
    bool overwrites;

private:
    void load_marks();

    const char *table_id_;
    std::optional<Timestamp> clock_time_;
    // Sorted marks: the run's, and those of later runs that were given its run time as their as_of.
    std::span<uint64> own_;
    std::span<uint64> simultaneous_;
};

// Where each of a table's boundaries goes when its versions are retimed.
class BoundaryMoves {
public:
    explicit BoundaryMoves(const table::Key &key);

    // For every version, also one that stays as it is.
    void add(pg::Values key, const rules::Period &from, const rules::Period &to);
    // Gives each run that can be undone a mark for each of its boundaries, in its new place.
    void update_undo_records(const table::History &history) const;
    void end() { moves_.end(); }

private:
    LastingHash hash_of_;
    exec::Spool moves_;
};

// Makes the table's runs so far impossible to undo, because they judged its rows by another key.
void forget_undo_records(const table::History &history);

} // namespace scd2::runlog
