// Applying edits. Versions are removed, then changed, then inserted, so a key never has two open ones.
#pragma once

#include "pg/progress.h"
#include "store/edits.h"

namespace scd2::store {

// Returns the id of a subtransaction whose rows are exactly the ends and inserts, or InvalidTransactionId
// where a trigger or rule could change them. Raises 40001 if someone else has edited a version since it was
// read.
using Backend = TransactionId (*)(Edits &, pg::Progress &);

// For a table in shards. Set when the library is loaded.
inline Backend shard_backend = nullptr;

// By that, by writing the table's pages where SQL would do no more, or else by SQL.
TransactionId apply(Edits &edits, pg::Progress &progress);

// Whether the table's pages can be written, and so load() can be used.
bool can_write_heap(const Edits &edits);
// For an empty table. The versions that `body` inserts go straight into it.
TransactionId load(Edits &edits, pg::Callback<void()> body);

// The message of a 40001 for a concurrent edit.
const char *edited_message(const table::History &history);

// Writes as the caller would by hand, triggers included. A list is scd2_edits, or e, and the table is t.
class SqlWriter {
public:
    explicit SqlWriter(Edits &edits) : edits_(edits) {}

    void remove_and_change() const;
    void write_all(pg::Progress &progress) const;

protected:
    virtual const char *match_sql(exec::Spool &list) const;
    virtual const char *update_sql() const;
    // Returns the number of rows written.
    virtual int64 run(exec::Spool &list, const char *sql) const;

    Edits &edits_;

private:
    void edit(exec::Spool &list, const char *statement, const char *assignments) const;
};

} // namespace scd2::store
