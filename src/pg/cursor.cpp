#include "pg/cursor.h"

#include "pg/compat.h"

extern "C" {
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"
}

namespace scd2::pg {
namespace {

constexpr uint64 batch_rows = 128;
// A parallel plan cannot pause, so its whole result is one batch, which the caller has to put somewhere.
constexpr double max_parallel_bytes = 512e6;

double bytes_of(const PlannedStmt *plan) {
    return plan->planTree->plan_rows * plan->planTree->plan_width;
}

PlannedStmt *plan(const char *sql, List *trees, int options) {
    List *queries = pg_analyze_and_rewrite_withcb(linitial_node(RawStmt, pg_parse_query(sql)), sql,
                                                  substitute_trees, trees, nullptr);
    return pg_plan_query(linitial_node(Query, queries), sql, options, nullptr);
}

PlannedStmt *best_plan(const char *sql, List *trees) {
    PlannedStmt *best = plan(sql, trees, CURSOR_OPT_PARALLEL_OK);
    return best->parallelModeNeeded && bytes_of(best) > max_parallel_bytes ? plan(sql, trees, 0) : best;
}

} // namespace

PlannedStmt *plan_serially(const char *sql, List *trees) {
    return plan(sql, trees, 0);
}

Cursor::Cursor(const char *sql, List *trees) : receiver_(make<RowReceiver>()) {
    query_ = CreateQueryDesc(best_plan(sql, trees), sql, GetActiveSnapshot(), InvalidSnapshot,
                             &receiver_->callbacks, nullptr, nullptr, 0);
    ExecutorStart(query_, 0);
}

double Cursor::expected_bytes() const {
    return bytes_of(query_->plannedstmt);
}

bool Cursor::advance(RowHandler handler) {
    uint64 limit = query_->plannedstmt->parallelModeNeeded ? 0 : batch_rows;
    receiver_->handler = &handler;
    PushActiveSnapshot(query_->snapshot);
    run_executor(query_, limit);
    PopActiveSnapshot();
    receiver_->handler = nullptr;
    return limit > 0 && query_->estate->es_processed == limit;
}

void Cursor::close() {
    ExecutorFinish(query_);
    ExecutorEnd(query_);
    FreeQueryDesc(query_);
}

} // namespace scd2::pg
