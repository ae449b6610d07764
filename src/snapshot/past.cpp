#include "snapshot/past.h"

#include "citus/statements.h"
#include "snapshot/budget.h"

namespace scd2::snapshot {
namespace {

using table::Meta;

constexpr std::array times{Meta::valid_from, Meta::valid_to, Meta::updated_at};

pg::Columns version_columns(const table::Key &key) {
    pg::Columns columns = sortable_key(key);
    columns.append({{"valid_from", INT8OID}, {"valid_to", INT8OID}, {"updated_at", INT8OID}});
    return columns;
}

// Returns whether one of the keys has a NULL part.
bool collect_keys(const Definition &definition, Candidates &candidates, pg::Spool &keys,
                  pg::Progress &progress) {
    const int size = definition.key().size();
    pg::Sorter &rows = candidates.source_rows;
    pg::Sorter &open = candidates.open_versions;
    pg::Scratch scratch;
    bool null_parts = false;
    open.start();
    for (rows.start(); TupleTableSlot *row = rows.current(); rows.advance()) {
        progress.count_row();
        scratch.use([&] {
            int order = 1;
            for (; open.current() && (order = open.compare(open.current(), row, size)) < 0; open.advance())
                CHECK_FOR_INTERRUPTS();
            std::optional<OpenVersion> version;
            if (order == 0)
                version = candidates.open_fields.version(open.current());
            if (!needs_past(definition.rules, version,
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

Pasts::Pasts(const Definition &definition, Candidates &candidates, pg::Progress &progress)
    : definition_(definition),
      versions_(version_columns(definition.key()), definition.key().size(), list_kilobytes()) {
    if (!definition.target.created && candidates.source_rows.size() > 0) {
        progress.begin("reading the past of new keys");
        int number = 0;
        pg::Spool keys(definition.key().values().map([&](pg::Column part) {
            part.name = psprintf("part%d", number++);
            return part;
        }),
                       list_kilobytes());
        bool null_parts = collect_keys(definition, candidates, keys, progress);
        if (keys.size() > 0)
            pg::with_fixed_settings([&] { read_versions(keys, null_parts, progress); });
        keys.end();
    }
    versions_.start();
}

void Pasts::read_versions(pg::Spool &keys, bool null_parts, pg::Progress &progress) {
    const table::History &history = definition_.history();
    const table::Key &key = definition_.key();
    pg::Strings parts = key.sql(history.relid, "t");
    pg::Strings matches;
    for (int i = 0; i < key.size(); i++)
        matches.push(key.equal_sql(i, parts[i], psprintf("k.part%d", i)));

    // No index helps a join that matches NULLs, so all such keys are read, and of() passes over the others.
    const char *statement = null_parts ? R"(
        SELECT {columns} FROM {table} AS t WHERE EXISTS (SELECT FROM scd2_keys AS k WHERE {matches})
        UNION ALL
        SELECT {columns} FROM {table} AS t WHERE num_nulls({key}) > 0)"
                                       : R"(
        SELECT {columns} FROM {table} AS t WHERE EXISTS (SELECT FROM scd2_keys AS k WHERE {matches}))";
    pg::Strings columns;
    columns.append(parts);
    for (Meta meta : times)
        columns.push(history.meta_sql(meta, "t"));
    const char *sql = pg::fill(statement, {{"columns", pg::join(columns)},
                                           {"table", evolved_table_sql(definition_)},
                                           {"matches", pg::join(matches, " AND ")},
                                           {"key", pg::join(parts)}});

    TupleTableSlot *version = versions_.blank();
    auto add_version = [&](TupleTableSlot *row) {
        progress.count_row();
        slot_getallattrs(row);
        for (int i = 0; i < columns.size(); i++) {
            NullableDatum value = pg::get(row, i);
            if (i >= key.size() && !value.isnull)
                value = pg::nullable(history.scale.from(
                    value.value, TupleDescAttr(row->tts_tupleDescriptor, i)->atttypid, "time"));
            pg::set(version, i, value);
        }
        versions_.add(version);
    };
    if (history.distribution)
        return citus::stream_over(keys, "scd2_keys", sql, add_version);
    keys.expose("scd2_keys");
    pg::Select(sql).stream(add_version);
}

Past Pasts::of(const TupleTableSlot *key, bool has_open_version) {
    const int size = definition_.key().size();
    Past past;
    for (; TupleTableSlot *row = versions_.current(); versions_.advance()) {
        CHECK_FOR_INTERRUPTS();
        int order = versions_.compare(row, key, size);
        if (order > 0)
            break;
        if (order < 0)
            continue;
        if (std::optional<Time> end = definition_.history().real_end(pg::number_in(pg::get(row, size + 1)))) {
            OpenVersion version = stored_version(pg::number_in(pg::get(row, size)),
                                                 pg::number_in(pg::get(row, size + 2)), false);
            past.add(definition_.rules, version.valid_from, *end, version.updated_at);
        } else if (!has_open_version && definition_.history().distribution)
            // Each statement sees the shards anew.
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("key %s got a version during the run", definition_.key().describe(key)),
                    errhint("Retry the transaction."));
        else if (!has_open_version)
            // A type whose hash function disagrees with its equality could cause this.
            elog(ERROR, "the open version of key %s was not found", definition_.key().describe(key));
    }
    return past;
}

} // namespace scd2::snapshot
