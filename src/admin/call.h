// What the operating functions share: their arguments, their table, and their row in the run log.
#pragma once

#include "pg/result_rows.h"
#include "runlog/log.h"
#include "store/backend.h"
#include "store/scan.h"

namespace scd2::admin {

using store::Period;
using store::Version;

// A call of a function whose first argument is the table.
struct Call {
    static Datum run(FunctionCallInfo fcinfo, void (*body)(Call &));

    // Locks and describes the table. With `rights`, and unless this is a dry run, it waits for the run lock.
    table::History open_target(AclMode rights, const table::LayoutOptions &options = {}) const;
    store::Edits edits(const table::History &history, const table::Key &key, const store::Shape &shape = {},
                       store::Edits::Shards shards = store::Edits::Shards::locked) const {
        return {history, key, shape, shards, dry_run};
    }

    Oid target;
    pg::NamedArguments arguments;
    bool dry_run;
    pg::ResultRows *result; // if the function returns a set
    Datum value = 0;        // otherwise
};

// Brings a table up to date with the changes that wait for it in the write-ahead log. Set when the library is
// loaded.
inline void (*apply_captured_changes)(Oid history) = nullptr;

// Raises 55000 unless the table has a layout.
void check_adopted(const table::History &history);

// Raises 42501 unless the caller may read every row and column.
void check_may_read_all(const table::History &history);

// "[start, end)"
const char *describe(const table::History &history, const Period &period);

// A call that changes history, from its start to its row in the run log.
class LoggedCall {
public:
    // The table's run lock must be held, except by a dry run, which is not logged.
    LoggedCall(const char *action, table::History &history, const Call &call);
    // What the call keeps of its work. It cannot be undone unless it says so there.
    runlog::UndoRecord &journal(const table::Key &key);
    // Rows that were changed count as updated, and rows that were removed as deleted.
    // Returns the call's run id.
    int64 finish(int64 changed, int64 removed);

    runlog::Run run;
    runlog::Memory memory;

private:
    const table::History &history_;
    bool dry_run_;
};

} // namespace scd2::admin
