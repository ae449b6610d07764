// What the operating functions share: getting hold of their table, and returning rows.
#pragma once

#include "table/run_log.h"

namespace scd2::admin {

// Locks and describes the table that the first argument names. With `rights`, it waits for the run lock.
table::History open_target(const pg::Arguments &arguments, AclMode rights,
                           const table::LayoutOptions &options = {});

// Raises 55000 unless the table has a layout.
void check_adopted(const table::History &history);

// Raises 22023 if the argument is NULL.
void check_given(const pg::Arguments &arguments, int position, const char *name);

// A call that changes history, from its start to its row in the run log.
class LoggedCall {
public:
    // The table's run lock must be held, except by a dry run, which is not logged.
    LoggedCall(const char *action, table::History &history, FunctionCallInfo call, bool dry_run);
    // Rows that were changed count as updated, and rows that were removed as deleted.
    // Returns the call's run id.
    int64 finish(int64 changed, int64 removed);

    table::Run run;
    table::Memory memory;

private:
    const table::History &history_;
    bool dry_run_;
};

// The rows of a set-returning function. Make it before connecting to SPI.
class ResultRows {
public:
    explicit ResultRows(FunctionCallInfo call);
    void add(std::initializer_list<NullableDatum> values);

private:
    ReturnSetInfo *set_;
    TupleTableSlot *row_;
};

inline NullableDatum text_value(const char *text) {
    return text ? pg::present(CStringGetTextDatum(text)) : pg::null_value;
}

} // namespace scd2::admin
