#include "runlog/access.h"

#include "pg/settings.h"
#include "table/extension.h"

extern "C" {
#include "utils/plancache.h"
}

namespace scd2::runlog {
namespace {

const char *in_log_schema(const char *statement, const table::Extension &extension) {
    return pg::fill(statement, {{"schema", extension.log_schema()}});
}

} // namespace

void stream_as_owner(const char *statement, pg::Parameters parameters, pg::RowHandler handler) {
    table::Extension extension = table::Extension::installed();
    List *trees = NIL;
    for (const pg::Parameter &parameter : parameters)
        trees = lappend(trees, pg::parameter(list_length(trees), parameter.type));
    pg::as_role(extension.owner,
                [&] { pg::Select(in_log_schema(statement, extension), trees).stream(handler, parameters); });
}

pg::Result run_as_owner(SPIPlanPtr &plan, const char *statement, pg::Parameters parameters) {
    table::Extension extension = table::Extension::installed();
    const char *sql = in_log_schema(statement, extension);
    // The text may name another table now, or another schema after an update.
    if (plan &&
        !pg::same(static_cast<CachedPlanSource *>(linitial(SPI_plan_get_plan_sources(plan)))->query_string,
                  sql))
        SPI_freeplan(std::exchange(plan, nullptr));
    pg::Result result{};
    pg::as_role(extension.owner, [&] { result = pg::run_kept(plan, sql, parameters); });
    return result;
}

} // namespace scd2::runlog
