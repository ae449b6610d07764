// Reading the versions of given keys: through the table's indexes if they are few, and otherwise in one scan.
#pragma once

#include "exec/spool.h"
#include "store/version.h"
#include "table/history.h"

namespace scd2::store {

class KeyList {
public:
    KeyList(const table::History &history, const table::Key &key);

    // Each key once.
    void add(pg::Values key);
    int64 size() const { return keys_.size(); }

    enum Versions {
        all,
        open,
        latest, // the open one, or else the last closed one; others may come too
    };
    struct Query {
        const char *table; // as a FROM clause has it
        pg::Columns columns;
        Versions versions = all;
        bool addresses = true;
    };
    // In no order. It ends the list.
    void read(const Query &query, pg::Callback<void(const Version &)> handler);

private:
    const char *match_sql(uint32 nulls) const;

    const table::History &history_;
    const table::Key &key_;
    exec::Spool keys_;
    pg::Vec<uint32> null_patterns_; // a bit for each part
};

// The parts, as part0, part1 and so on.
pg::Columns key_fields(const table::Key &key);

// Keeps old statistics from turning probes into scans, until the settings are restored.
void prefer_index_scans();

// How many pages the table or index and its partitions have on this server.
int64 page_count(Oid relid);

} // namespace scd2::store
