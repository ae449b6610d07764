// One pass of pgoutput over the log. It consumes nothing.
#pragma once

#include "pg/text.h"

extern "C" {
#include "replication/logical.h"
}

namespace scd2::capture {

// It is called in commit order, while the catalogs read as they did at the time. It must not use SPI.
class Listener {
public:
    // Asked in the log's own order, before a change is decoded. `writer` is its top-level transaction, if
    // that is known. This one must not read the catalogs.
    virtual bool wants(Oid file, TransactionId writer, XLogRecPtr at) const = 0;
    // One of pgoutput's messages, at protocol version 1 and with values as text.
    virtual void hear(StringInfoData &message) = 0;
    // A change of any table, published or not, before its message.
    virtual void notice(const ReorderBufferTXN &transaction, Oid relid,
                        const ReorderBufferChange &change) = 0;

    TimestampTz local_commit_time = 0; // of the transaction in hand, whatever its origin says
};

struct Pass {
    const char *slot;
    const char *publication;
    XLogRecPtr release_before; // what committed before this is never needed again; it may be invalid
    XLogRecPtr from;           // the commits that the listener hears of
    uint64 invalidations;      // the session's SharedInvalidMessageCounter, from before `until` was read
    XLogRecPtr until;
    Listener *listener; // if null, the pass only lets the slot move on
};

void decode(const Pass &pass);

// Runs `body` under the settings in which values are written by the pass, and must be read.
void with_log_settings(pg::Callback<void()> body);

} // namespace scd2::capture
