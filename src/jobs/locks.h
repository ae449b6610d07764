// The locks that a job's tables need, and the room that they take in the server's lock table.
#pragma once

#include "jobs/names.h"
#include "jobs/turn.h"

namespace scd2::jobs {

enum class Access { read, write, alter };

// Those on the source, the history table and their partitions, which the job keeps. False if the attempt must
// give up: one is not free, or a table has lost its name meanwhile.
[[nodiscard]] bool lock_tables(Turn &turn, const TrackedTable &table, Access access);

// Whether its call may read relations that lock_tables() does not know of.
bool may_read_more(const TrackedTable &table);

// The locks on a table's indexes and its TOAST table. They are needed only while it is worked on, and would
// fill the lock table if they were kept. Use it within one subtransaction.
class PassingLocks {
public:
    [[nodiscard]] bool take(Turn &turn, const TrackedTable &table);
    // Also those that the run has taken on a table that it created.
    void release(Oid created);

private:
    pg::Vec<Oid> relations_;
};

// Raises 53200 if they would take more than half of the lock table.
void check_room_for_locks(const pg::Vec<TrackedTable *> &tables, const char *job);

} // namespace scd2::jobs
