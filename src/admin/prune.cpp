// scd2_prune().
#include "admin/call.h"
#include "table/extension.h"
#include "table/lock.h"
#include "table/shards.h"

namespace scd2::admin {
namespace {

int64 prune(FunctionCallInfo call) {
    pg::Arguments arguments(call);
    bool dry_run = arguments.flag(2);
    check_given(arguments, 1, "before");
    table::History history = open_target(arguments, dry_run ? ACL_NO_RIGHTS : ACL_DELETE);
    check_adopted(history);
    table::check_sees_all_rows(history.relid);
    LoggedCall logged("prune", history, call, dry_run);

    const char *ended =
        pg::fill("FROM {table} WHERE {valid_to} OPERATOR(pg_catalog.<=) {before} AND NOT {open}",
                 {{"table", history.sql},
                  {"valid_to", history.meta_sql(table::Meta::valid_to)},
                  {"before", history.scale.sql(history.scale.parse(arguments.text(1), "before"))},
                  {"open", history.is_open_sql()}});
    int64 removed = 0;
    table::portably(history, [&] {
        removed = dry_run ? pg::run(psprintf("SELECT pg_catalog.count(*) %s", ended)).number(0, 0).value_or(0)
                          : pg::run(psprintf("DELETE %s", ended)).count;
    });
    logged.finish(0, removed);
    return removed;
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_prune) {
    scd2::table::Extension::current();
    int64 removed = 0;
    scd2::pg::with_spi([&] { removed = scd2::admin::prune(fcinfo); });
    PG_RETURN_INT64(removed);
}
