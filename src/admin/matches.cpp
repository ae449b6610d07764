#include "admin/matches.h"

#include "store/budget.h"
#include "table/cluster.h"

namespace scd2::admin {

Matches::Matches(const store::Edits &edits, const char *condition)
    : edits_(edits), alias_(get_rel_name(edits.history.relid)),
      condition_(pg::parse_predicate(condition, edits.history.all_columns, alias_, "condition")),
      matches_(edits.key.sortable(), edits.shape.columns, store::sort_kilobytes()) {}

void Matches::add(const char *from, const char *filter, const pg::Strings &values,
                  pg::Callback<void(pg::Values)> adjust) {
    const table::History &history = edits_.history;
    store::Reader reader(history, edits_.key, edits_.shape.columns);
    const pg::Strings list = reader.names().map(quote_identifier);
    for (int i = 0; i < values.size(); i++)
        list[i] = values[i] ? values[i] : list[i];
    const char *sql = pg::fill("SELECT {list} FROM {from} AS {alias} WHERE {condition} AND {filter}",
                               {{"list", pg::join(list)},
                                {"from", from},
                                {"alias", quote_identifier(alias_)},
                                {"condition", condition_.sql},
                                {"filter", filter}});
    table::cluster().with_callers_settings(history, list_make1_oid(history.relid), NIL, [&] {
        pg::Select(table::cluster().callers_sql(sql)).stream([&](TupleTableSlot *slot) {
            exec::Row row = exec::Row::of(slot);
            Version version = reader.read(row);
            if (from == history.sql)
                ItemPointerSet(&version.address.row, 0, FirstOffsetNumber);
            adjust(version.values);
            matches_.add(version);
        });
    });
}

void Matches::each_key(pg::Callback<void(const pg::Vec<Version> &, const pg::Vec<Version> &)> handler) {
    const table::History &history = edits_.history;
    pg::Scratch scratch;
    store::KeyList keys(history, edits_.key);
    for (matches_.start(); !matches_.at_end();)
        scratch.use([&] { keys.add(matches_.take_key()[0].key); });
    store::VersionSort stored(edits_.key.sortable(), edits_.shape.columns, store::sort_kilobytes());
    keys.read({history.sql, edits_.shape.columns}, [&](const Version &version) { stored.add(version); });

    stored.start();
    for (matches_.start(); !matches_.at_end();)
        scratch.use([&] {
            const pg::Vec<Version> matches = matches_.take_key();
            handler(matches, stored.take_key(matches[0].key));
        });
    stored.end();
    matches_.end();
}

} // namespace scd2::admin
