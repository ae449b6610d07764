// A logged call that is to be undone.
#pragma once

#include "rules/period.h"
#include "runlog/log.h"

namespace scd2::runlog {

class PastRun {
public:
    // The given run, or else the last snapshot that is in effect. Raises an error that says why, if it cannot
    // be undone.
    PastRun(const table::History &history, std::optional<int64> run_id);

    // Whether the run put this boundary on a key's timeline. There is a hash for each spelling of the key.
    bool made(Timestamp boundary, std::span<const uint64> key_hashes) const;
    // The earliest of the key's boundaries that it removed or touched, or infinity.
    Timestamp first_edit(std::span<const uint64> key_hashes) const;
    // If not, any hash will do.
    bool needs_keys() const { return !own_.empty() || !simultaneous_.empty(); }

    // Also puts back in effect what this run undid. Call it once the undo is logged.
    void mark_undone(int64 by_run) const;

    int64 id;
    int64 boundaries;
    bool backdated;   // it is a call of scd2_alter()
    bool edited_past; // it removed or touched boundaries
    // By this run or any later snapshot.
    pg::Strings compared_columns;
    // Whether a later run overwrote untracked columns, or filled new ones.
    bool overwrites;
    bool is_last;   // of the calls that have written and are in effect
    bool is_pruned; // a prune has come after it

private:
    void load_marks();
    void check_not_built_on();

    const char *table_id_;
    std::optional<Timestamp> clock_time_;
    // Sorted marks: the run's, and those of later runs that were given its run time as their as_of.
    std::span<uint64> own_;
    std::span<uint64> simultaneous_;
    pg::Vec<std::pair<uint64, Timestamp>> edits_; // sorted
};

// Where each of a table's boundaries goes when its versions are retimed.
class BoundaryMoves {
public:
    BoundaryMoves(const table::Key &key, bool all);

    // For every version that moves, and with `all` for the others too.
    void add(pg::Values key, const rules::Period &from, const rules::Period &to);
    // Gives each run that can be undone a mark for each of its boundaries, in its new place. If `all` have
    // moved, the old marks go, and so does what was kept of edits.
    void update_undo_records(const table::History &history) const;
    void end() { moves_.end(); }

private:
    bool all_;
    LastingHash hash_of_;
    exec::Spool moves_;
};

// Makes the table's runs so far impossible to undo, because they judged its rows by another key.
void forget_undo_records(const table::History &history);

} // namespace scd2::runlog
