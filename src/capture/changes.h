// A backlog's changes as rows of the plan's columns.
#pragma once

#include "capture/backlog.h"
#include "pg/progress.h"
#include "snapshot/find/source_rows.h"

extern "C" {
#include "replication/logicalproto.h"
}

namespace scd2::capture {

// What became of one key. A row that gets another key is removed under the old one, and arrives under the
// new.
struct Change {
    enum Kind { removal, arrival, update };

    Kind kind;
    int64 step; // its place in the backlog
    TimestampTz time;
    pg::Values key;
    pg::Values row;     // in the stored types, and without generated columns
    pg::Values old_key; // of a row that arrives from another key
    // For each column, whether the log left its value out because it is large and as before. Null if none is.
    const bool *omitted;
};

// The place of a truncation among the steps of the changes.
inline int64 step_of(const Truncation &truncation) {
    return 3 * truncation.after;
}

// Null if all of the changes can be read as rows of today's columns.
const char *why_unreadable(const snapshot::Plan &plan, const Backlog &backlog);

// The plan, followed by the stored columns that the source had when a change was logged, and has dropped
// since. They make no version, but a version from before the drop has its value in them.
snapshot::Plan with_dropped_columns(const snapshot::Plan &plan, const Backlog &backlog);

class Changes {
public:
    Changes(const snapshot::Plan &plan, snapshot::SourceRows &source, Backlog &backlog,
            pg::Progress &progress);

    // In commit order, and in a memory context that is reset after each call.
    void each(pg::Callback<void(const Change &)> handler);

private:
    struct Input {
        FmgrInfo function;
        Oid parameter;
        bool as_stored; // a dropped column, or an enum's label, which the type may have lost since
    };

    void prepare_for(const Format &format);
    void read(const LogicalRepTupleData &tuple, const LogicalRepTupleData *old, bool key_only,
              pg::Values row);
    void take_key(pg::Values row, pg::Values key) const;
    void parse(StringInfoData &message, TimestampTz time, pg::Callback<void(const Change &)> handler);

    const snapshot::Plan &plan_;
    snapshot::SourceRows &source_;
    Backlog &backlog_;
    pg::Progress &progress_;
    const int width_;
    const pg::Vec<int> key_columns_;
    pg::Vec<pg::Equality> key_equalities_;
    pg::Vec<Input> inputs_;

    const Format *format_ = nullptr;
    int *fields_; // for each column, its place in that format, or -1
    int64 count_ = 0;
    pg::Values given_; // in the source's types
    pg::Values row_, old_row_, key_, old_key_;
    bool *omitted_;
    bool omits_ = false;
};

} // namespace scd2::capture
