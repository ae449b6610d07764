// Holding many locks without ever being a part of a deadlock.
//
// Whoever holds one lock and waits for another can close a cycle, and the server may then cancel the
// application's side of it. So work is done in attempts. An attempt takes only the locks that are free. If
// one is not, the attempt is rolled back, and the next one begins by waiting for that lock, with no other
// held.
#pragma once

#include "pg/text.h"

extern "C" {
#include "storage/lockdefs.h"
}

namespace scd2::jobs {

// On a name, as for pg::lock_name(), or else on a relation.
struct Lock {
    const char *name = nullptr;
    Oid relid = InvalidOid;
    LOCKMODE mode = NoLock;
};

// Held by a run of the current role's job, and by whoever changes its definitions.
Lock lock_of_job(const char *job);

class Turn {
public:
    // Calls `attempt` until it returns true. Each call is a subtransaction with an SPI connection.
    void persist(pg::Callback<bool()> attempt);

    // False means that the attempt must give up. `target` names the table that the lock is for, if any.
    [[nodiscard]] bool take(const Lock &lock, const char *target = nullptr);
    // For an attempt that gives up over a lock that it could not name: the next one starts after a pause.
    void pause_for(const char *target);
    // Ends all attempts.
    [[noreturn]] void raise(ErrorData *error);

    // What earlier attempts have learnt about a table.
    struct Setbacks {
        const char *target;
        TimestampTz since;
        int count = 0;              // of attempts that it ended after the work had begun
        bool alters = false;        // its history table, it seems
        ErrorData *error = nullptr; // once the session's lock_timeout has run out
    };
    Setbacks &note_setback(const char *target);
    const Setbacks *setbacks_of(const char *target) const;

private:
    void wait();

    MemoryContext context_ = CurrentMemoryContext;
    int patience_ms_ = 0; // the session's lock_timeout
    std::optional<Lock> awaited_;
    const char *awaited_for_ = nullptr;
    int pause_ms_ = 0;
    bool is_final_ = false;
    pg::Vec<Setbacks *> setbacks_;
};

// Runs `body` in a subtransaction with an SPI connection, and keeps what it did if it returns true. Returns
// its error, if any. One that is about the whole statement, such as a cancel, is raised again.
ErrorData *try_alone(pg::Callback<bool()> body);

// Whether an attempt met a lock that was not free, other than through Turn::take().
bool is_lock_conflict(const ErrorData &error);

// Shows in pg_stat_activity, as a comment before the query. Null takes it away.
void show_activity(const char *activity);

} // namespace scd2::jobs
