#include "snapshot/decide/past.h"

#include "store/budget.h"
#include "table/cluster.h"

namespace scd2::snapshot {
namespace {

// Returns whether one of the keys has a NULL part.
bool collect_keys(const Plan &plan, Candidates &candidates, exec::Spool &keys, pg::Progress &progress) {
    const int size = plan.key().size();
    exec::Sorter &rows = candidates.source_rows;
    store::VersionSort &open = candidates.open_versions;
    pg::Scratch scratch;
    bool null_parts = false;
    open.start();
    for (rows.start(); TupleTableSlot *row = rows.current(); rows.advance()) {
        progress.count_row();
        scratch.use([&] {
            int order = 1;
            for (; (order = open.compare(row)) < 0; open.skip())
                CHECK_FOR_INTERRUPTS();
            std::optional<OpenVersion> version;
            if (order == 0)
                version = for_rules(open.peek());
            if (!needs_past(plan.rules, version,
                            pg::number_in(pg::get(row, candidates.source_fields.updated_at))))
                return;
            for (int part = 0; part < size; part++) {
                pg::set(keys.blank(), part, pg::get(row, part));
                null_parts |= row->tts_isnull[part];
            }
            keys.add(keys.blank());
        });
    }
    return null_parts;
}

} // namespace

Pasts::Pasts(const Plan &plan, Candidates &candidates, pg::Progress &progress)
    : plan_(plan), versions_(plan.key().sortable(), {}, store::list_kilobytes()) {
    if (!plan.target.created && candidates.source_rows.size() > 0) {
        progress.begin("reading the past of new keys");
        int number = 0;
        exec::Spool keys(plan.key().values().map([&](pg::Column part) {
            part.name = psprintf("part%d", number++);
            return part;
        }),
                         store::list_kilobytes());
        bool null_parts = collect_keys(plan, candidates, keys, progress);
        if (keys.size() > 0)
            pg::with_fixed_settings([&] { read_versions(keys, null_parts, progress); });
        keys.end();
    }
    versions_.start();
}

void Pasts::read_versions(exec::Spool &keys, bool null_parts, pg::Progress &progress) {
    const table::History &history = plan_.history();
    const table::Key &key = plan_.key();
    pg::Strings parts = key.sql(history.relid, "t");
    pg::Strings matches;
    for (int i = 0; i < key.size(); i++)
        matches.push(key.equal_sql(i, parts[i], psprintf("k.part%d", i)));

    // No index helps a join that matches NULLs, so all such keys are read, and of() passes over the others.
    const char *statement = psprintf(
        "SELECT {columns} FROM {table} AS t WHERE EXISTS (SELECT FROM scd2_keys AS k WHERE {matches}) %s",
        null_parts ? "UNION ALL SELECT {columns} FROM {table} AS t WHERE num_nulls({key}) > 0" : "");
    store::Reader reader(history, key, key.inputs());
    const char *sql = pg::fill(statement, {{"columns", reader.list_sql()},
                                           {"table", evolved_table_sql(plan_)},
                                           {"matches", pg::join(matches, " AND ")},
                                           {"key", pg::join(parts)}});

    table::cluster().stream_over(history, keys, "scd2_keys", sql, [&](TupleTableSlot *slot) {
        progress.count_row();
        slot_getallattrs(slot);
        exec::Row row;
        row.point_at(slot->tts_values, slot->tts_isnull);
        versions_.add(reader.read(row));
    });
}

Past Pasts::of(pg::Values key, bool has_open_version) {
    Past past;
    for (int order; (order = versions_.compare(key)) <= 0; versions_.skip()) {
        CHECK_FOR_INTERRUPTS();
        if (order < 0)
            continue;
        if (const store::Version version = versions_.peek(); !version.period.open)
            past.add(plan_.rules, version.period.start, version.period.end, for_rules(version).updated_at);
        else if (!has_open_version && plan_.history().distribution)
            // Each statement sees the shards anew.
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("key %s got a version during the run", plan_.key().describe(key)),
                    errhint("Retry the transaction."));
        else if (!has_open_version)
            // A type whose hash function disagrees with its equality could cause this.
            elog(ERROR, "the open version of key %s was not found", plan_.key().describe(key));
    }
    return past;
}

} // namespace scd2::snapshot
