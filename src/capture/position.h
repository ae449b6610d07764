// How far a history table has got in the log.
//
// A run applies the transactions that its snapshot sees and the previous run's did not. After every run, the
// table therefore holds what a comparison under that snapshot would have left, and one can take over from
// the other at any time. The position commits with the versions, so nothing is lost or applied twice.
#pragma once

#include "capture/fabric.h"

extern "C" {
#include "access/xlogdefs.h"
#include "utils/snapshot.h"
}

namespace scd2::capture {

// The transactions that a snapshot sees. Its own is not among them, since the log does not have that yet.
struct Seen {
    TransactionId xmax = InvalidTransactionId;
    pg::Vec<TransactionId> running; // in numerical order

    static Seen by(Snapshot snapshot);
    bool contains(TransactionId id) const {
        return TransactionIdPrecedes(id, xmax) && !std::ranges::binary_search(running, id);
    }
    // Other than this transaction's.
    bool contains_all_before(TransactionId limit) const;
};

struct Position {
    // These are stored as they lie in memory.
    struct Fixed {
        uint64 origin; // of the cluster's timeline and the publication: numbers mean nothing in any other
        Oid history;
        Oid source;
        XLogRecPtr resume_at;  // no transaction that is still to be applied committed before this
        TimestampTz last_time; // all later changes are dated after it
        // If valid, a transaction before this one may have made changes that the slot will never deliver.
        TransactionId doubts_until;
        uint64 definition; // snapshot::definition_signature()

        // The run.
        int64 run_id;
        TimestampTz run_at;
        TransactionId writer;
        XLogRecPtr wrote_from;
        XLogRecPtr wrote_until;
        int64 live_keys;
        int failures; // of the runs since
    } fixed;
    Seen seen;
    Fabric fabric;

    // Whether the run saw this change of the history table, or made it.
    bool accounts_for(TransactionId transaction, XLogRecPtr at) const {
        return seen.contains(transaction) ||
               (transaction == fixed.writer && at >= fixed.wrote_from && at < fixed.wrote_until);
    }
};

bytea *pack(const pg::Vec<Position> &positions);
// Nothing, if another release of scd2 packed them.
pg::Vec<Position> unpack(const bytea *packed);

} // namespace scd2::capture
