#include "table/shards.h"

#include "citus/placement.h"
#include "citus/settings.h"
#include "pg/settings.h"

namespace scd2::table {

void check_distribution(const History &history, const Key &key) {
    const char *column = history.distribution ? history.distribution->column : nullptr;
    if (!column || key.plain_columns().contains(pg::find_column(key.columns, column)))
        return;
    pg::Vec<int> choices = key.plain_columns();
    const char *table = quote_literal_cstr(history.sql);
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("%s is distributed on column \"%s\", which is not a part of its key", history.sql, column),
            errdetail("A key's versions could lie in different shards, where no index keeps them apart."),
            errhint("Add the column to the key, or do: SELECT %s;",
                    choices.empty() ? psprintf("undistribute_table(%s)", table)
                                    : psprintf("alter_distributed_table(%s, distribution_column => %s)",
                                               table, quote_literal_cstr(key.columns[choices[0]].name))));
}

void portably(const History &history, pg::Callback<void()> body) {
    if (!history.distribution)
        return body();
    citus::with_retry_after_moves([&] { citus::with_portable_constants(body); });
    citus::check_snapshot_covers_shards(history.relid);
}

void with_fixed_settings(const History &history, pg::Callback<void()> body) {
    if (!history.distribution)
        return pg::with_fixed_settings(body);
    citus::with_fixed_settings(body);
    citus::check_snapshot_covers_shards(history.relid);
}

} // namespace scd2::table
