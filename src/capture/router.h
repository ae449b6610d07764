// Dates the log's transactions, and hands each change to the backlogs of the tables that lack it.
#pragma once

#include "capture/backlog.h"
#include "capture/decoding.h"

extern "C" {
#include "replication/logicalproto.h"
}

namespace scd2::capture {

class Router : public Listener {
public:
    // Only what `now` sees is handed on.
    Router(const Publication &publication, const Seen &now, TimestampTz clock, XLogRecPtr end)
        : resume_at(end), publication_(publication), now_(now), clock_(clock) {}

    // For each table of the job. One that has no part in this run has no backlog, but its transactions take
    // up their times all the same, so that it will date them alike.
    void add(const Position &position, Backlog *backlog);
    // After the pass: the time of the last transaction that was new to the table.
    TimestampTz last_time_of(const Position &position) const;

    // Leaves undecoded the changes of all tables but these sources and the history tables. The sources must
    // have had no other files since their positions.
    void narrow_to(const pg::Vec<Oid> &sources);

    bool wants(Oid file, TransactionId writer, XLogRecPtr at) const override;
    void hear(StringInfoData &message) override;
    void notice(const ReorderBufferTXN &transaction, Oid relid, const ReorderBufferChange &change) override;

    XLogRecPtr resume_at; // the first commit that `now` does not see

private:
    // Shared by the tables that are equally far.
    struct Timekeeper {
        const Position *position;
        TimestampTz last_time;
        bool is_new = false; // the transaction in hand
        bool is_dated = false;
    };
    struct Table {
        const Position *position;
        Backlog *backlog;
        Timekeeper *keeper;
        pg::Vec<Oid> family;
    };
    struct Route {
        Oid relid; // or the number of its file
        const Table *table;
        Format *format = nullptr; // null once the relation is no longer a part of the source
    };
    class Routes {
    public:
        std::span<Route> of(Oid relid) const;
        // Adds it if need be.
        Route &between(Oid relid, const Table *table);

    private:
        pg::Vec<Route> all_; // in order of relid
    };

    bool is_due(TransactionId id, XLogRecPtr commit);
    void begin(const LogicalRepBeginData &transaction);
    void describe(const LogicalRepRelation &relation);
    // Dates the transaction, and returns whether the table takes it now.
    bool takes(const Table &table);
    void truncate(const List *relids);

    const Publication &publication_;
    const Seen &now_;
    const TimestampTz clock_;
    MemoryContext context_ = CurrentMemoryContext;
    pg::Vec<Timekeeper *> keepers_;
    pg::Vec<Table *> tables_;
    Routes sources_;
    Routes histories_;
    Routes history_files_;
    std::optional<pg::Vec<Oid>> source_files_; // sorted; nothing if any file may be a source's
    TimestampTz commit_time_ = 0;
};

} // namespace scd2::capture
