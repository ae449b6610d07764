#include "snapshot/find/by_keys.h"

#include "snapshot/queries.h"
#include "store/budget.h"

namespace scd2::snapshot {
namespace {

pg::Columns fields_of(const Plan &plan, const pg::Columns &extra) {
    int number = 0;
    pg::Columns fields = plan.key().values().map([&](pg::Column part) {
        part.name = psprintf("part%d", number++);
        return part;
    });
    fields.append(extra);
    return fields;
}

// OFFSET and LIMIT keep the planner from turning the probes into a join, which it would answer by a scan.
const char *statement_for(Wanted wanted, bool probes) {
    if (!probes)
        return wanted == Wanted::open
                   ? "{versions} WHERE {open} AND EXISTS (SELECT FROM scd2_keys AS k WHERE {matches})"
                   : "{versions} WHERE EXISTS (SELECT FROM scd2_keys AS k WHERE {matches})";
    if (wanted == Wanted::open)
        return "SELECT v.* FROM scd2_keys AS k, LATERAL ({versions} WHERE {matches} AND {open} OFFSET 0) AS "
               "v";
    return R"(
        SELECT v.* FROM scd2_keys AS k, LATERAL (
            ({versions} WHERE {matches} AND {open})
            UNION ALL
            ({versions} WHERE {matches} AND {start} IS NOT NULL ORDER BY {start} DESC LIMIT 1)
            LIMIT 1) AS v)";
}

store::Version version_in(store::Reader &reader, TupleTableSlot *slot) {
    slot_getallattrs(slot);
    exec::Row row;
    row.point_at(slot->tts_values, slot->tts_isnull);
    store::Version version = reader.read(row);
    version.address = reader.address(row, nullptr, 0);
    return version;
}

} // namespace

KeyList::KeyList(const Plan &plan, const pg::Columns &extra)
    : rows(fields_of(plan, extra), store::list_kilobytes()) {}

void KeyList::add(pg::Values values) {
    pg::Values(rows.blank()).assign(values, rows.blank()->tts_nvalid);
    rows.add(rows.blank());
}

void each_version_of(const Plan &plan, KeyList &keys, Wanted wanted,
                     pg::Callback<void(const store::Version &)> handler) {
    if (keys.rows.size() == 0)
        return;
    const table::History &history = plan.history();
    const table::Key &key = plan.key();
    const bool probes = !plan.target.open_indexes.empty();
    store::Reader reader(history, key, plan.columns);
    pg::with_fixed_settings([&] {
        // Old statistics must not turn each probe into a scan, and compiling takes longer than most batches.
        for (const char *setting : {"enable_seqscan", "enable_bitmapscan", "jit"})
            if (probes)
                pg::set_for_now(setting, "off");
        const pg::Strings parts = key.sql(history.relid, "t");
        pg::Strings matches;
        for (int i = 0; i < key.size(); i++)
            matches.push(key.equal_sql(i, parts[i], psprintf("k.part%d", i)));
        const char *versions =
            psprintf("SELECT %s, t.tableoid, t.ctid FROM %s AS t",
                     pg::join(reader.names().map([](const char *name) { return pg::column_sql("t", name); })),
                     evolved_table_sql(plan));
        keys.rows.expose("scd2_keys");
        pg::Select(pg::fill(statement_for(wanted, probes),
                            {{"versions", versions},
                             {"matches", pg::join(matches, " AND ")},
                             {"open", history.is_open_sql("t")},
                             {"start", history.meta_sql(table::Meta::valid_from, "t")}}))
            .stream([&](TupleTableSlot *slot) { handler(version_in(reader, slot)); });
    });
}

void each_open_version(const Plan &plan, pg::Callback<void(const store::Version &)> handler) {
    store::Reader reader(plan.history(), plan.key(), plan.columns);
    pg::Select(open_versions_sql(plan)).stream([&](TupleTableSlot *slot) { handler(version_in(reader, slot)); });
}

} // namespace scd2::snapshot
