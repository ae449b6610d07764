// A query that is run a batch of rows at a time, the way the server runs a SQL function's.
#pragma once

#include "pg/spi.h"

namespace scd2::pg {

// A plan without parallel workers.
PlannedStmt *plan_serially(const char *sql, List *trees = NIL);

// It needs no SPI connection. It lives in the current memory context, and reads the active snapshot.
class Cursor {
public:
    // `trees` are as for Select.
    Cursor(const char *sql, List *trees);

    TupleDesc columns() const { return query_->tupDesc; }
    // How much the planner expects the rows to take.
    double expected_bytes() const;
    // Passes the next rows to `handler`. Returns false if they were the last.
    bool advance(RowHandler handler);
    void close();

private:
    QueryDesc *query_;
    RowReceiver *receiver_;
};

} // namespace scd2::pg
