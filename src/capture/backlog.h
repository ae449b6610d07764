// One table's logged changes that are still to be applied, as pgoutput wrote them, in commit order.
#pragma once

#include "capture/position.h"
#include "exec/spool.h"

namespace scd2::capture {

// The columns that a table or partition had when a change was logged.
struct Format {
    struct Field {
        AttrNumber column; // of the source, by which it is found after a rename
        Oid type;
        bool identifies; // the old row of an update or deletion has it
    };

    Oid relid;
    bool holds_rows; // unlike a partitioned table, which only lends its columns to the changes of its partitions
    bool filtered;   // the publication left out some rows
    pg::Vec<Field> fields;
    bool used = false; // by a change of the backlog
};

struct Truncation {
    int64 after; // this many changes
    TimestampTz time;
};

class Backlog {
public:
    Backlog(const Position &position, int kilobytes)
        : position(position), changes_({{"format", INT8OID}, {"time", INT8OID}, {"message", BYTEAOID}}, kilobytes) {}

    void add(Format &format, TimestampTz time, const StringInfoData &message);
    void truncate(TimestampTz time) { truncations.push({changes_.size(), time}); }
    bool empty() const { return changes_.size() == 0 && truncations.empty(); }
    // The handler runs in a memory context that is reset after each call.
    void each_change(pg::Callback<void(const Format &, TimestampTz, StringInfoData &)> handler);
    void end() { changes_.end(); }

    const Position &position;
    pg::Vec<Format *> formats;
    pg::Vec<Truncation> truncations;
    bool misses_changes = false; // the log had some that it could not tell in full
    // By anything but the job's own runs.
    bool versions_removed = false;
    bool versions_written = false;

private:
    exec::Spool changes_;
};

} // namespace scd2::capture
