// scd2_prune().
#include "admin/call.h"
#include "table/cluster.h"
#include "table/lock.h"

namespace scd2::admin {
namespace {

void prune(Call &call) {
    const char *before = call.arguments.required("before");
    table::History history = call.open_target(ACL_DELETE);
    check_adopted(history);
    table::check_sees_all_rows(history.relid);
    LoggedCall logged("prune", history, call);

    const char *ended =
        pg::fill("FROM {table} WHERE {valid_to} OPERATOR(pg_catalog.<=) {before} AND NOT {open}",
                 {{"table", history.sql},
                  {"valid_to", history.meta_sql(table::Meta::valid_to)},
                  {"before", history.scale.sql(history.scale.parse(before, "before"))},
                  {"open", history.is_open_sql()}});
    int64 removed = 0;
    table::cluster().portably(history, [&] {
        removed = call.dry_run
                      ? pg::run(psprintf("SELECT pg_catalog.count(*) %s", ended)).number(0, 0).value_or(0)
                      : pg::run(psprintf("DELETE %s", ended)).count;
    });
    logged.finish(0, removed);
    call.value = Int64GetDatum(removed);
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_prune) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::prune);
}
