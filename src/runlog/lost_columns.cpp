#include "runlog/lost_columns.h"

#include "pg/spi.h"
#include "table/extension.h"

namespace scd2::runlog {
namespace {

// The time is that of the last run that had the column. If the log has no such run, it is just before the
// first run that the log has.
constexpr const char *query = R"(
    SELECT name, (
        SELECT coalesce(max(run_at) FILTER (WHERE run_id < loss), min(run_at) - interval '1 us')
        FROM (SELECT run_id, run_at,
                     max(run_id) FILTER (WHERE 'the source lost ' || quote_ident(name) = ANY (schema_changes))
                     OVER () AS loss
              FROM scd2_internal.scd2_run_log WHERE table_id = t.table_id AND action = 'snapshot') AS runs)
    FROM scd2_internal.scd2_tables AS t, unnest($2) AS name
    WHERE table_id = $1::uuid AND name <> ALL (source_columns) AND cardinality(source_columns) > 0)";

// scd2_history() may be called for each row of a query, so the plan is kept.
const pg::Select &prepared() {
    static std::optional<pg::Select> kept;
    if (!kept) {
        MemoryContext outer = MemoryContextSwitchTo(CacheMemoryContext);
        List *trees = list_make2(pg::parameter(0, TEXTOID), pg::parameter(1, TEXTARRAYOID));
        MemoryContextSwitchTo(outer);
        const pg::Select select(query, trees);
        select.keep(CacheMemoryContext);
        kept = select;
    }
    return *kept;
}

} // namespace

pg::Vec<LostColumn> lost_columns(const table::History &history) {
    pg::Vec<LostColumn> lost;
    MemoryContext caller = CurrentMemoryContext;
    const std::array<pg::Parameter, 2> parameters{history.layout.id, pg::names_of(history.columns())};
    auto add = [&](TupleTableSlot *row) {
        slot_getallattrs(row);
        if (std::optional<int64> after = pg::number_in(pg::get(row, 1)))
            lost.push({MemoryContextStrdup(caller, pg::string_of(pg::get(row, 0).value)), *after});
    };
    pg::with_spi(
        [&] { pg::as_role(table::Extension::current().owner, [&] { prepared().stream(add, parameters); }); });
    return lost;
}

} // namespace scd2::runlog
