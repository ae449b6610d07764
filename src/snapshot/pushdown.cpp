#include "snapshot/pushdown.h"

#include "citus/row_text.h"
#include "citus/statements.h"
#include "snapshot/shard_source.h"

namespace scd2::snapshot {
namespace {

using table::Meta;

// One statement yields both the rows and the counts, so the source is read once and they agree. All that
// is discarded falls into a few groups, which each shard counts. A pair that is passed on is its own group.
constexpr const char *comparison = R"(
    SELECT CASE WHEN {discarded} THEN NULL
                ELSE ARRAY[CASE WHEN s."scd2 rank" IS NOT NULL THEN {text}(ROW({row})) END,
                           CASE WHEN {owns_version} AND {version_matters} THEN {text}(ROW({version})) END] END,
           {owns_version} AND NOT {tombstone},
           t."scd2 in scope" IS TRUE,
           {stale},
           pg_catalog.count(*)
    FROM (SELECT s.*, {rank} AS "scd2 rank", {rows_of_key} AS "scd2 count" FROM {source}) AS s
    FULL JOIN (SELECT t.*, {versions_of_key} AS "scd2 count" FROM ({open}) AS t) AS t ON {same_key}
    GROUP BY 1, 2, 3, 4)";

enum Field { pair_field, live_field, in_scope_field, stale_field, count_field };

// A key's version is joined to each of its rows, and goes with the first: in a log, the latest event.
constexpr const char *owns_version =
    R"((t."scd2 count" IS NOT NULL AND COALESCE(s."scd2 rank", 1) OPERATOR(pg_catalog.=) 1))";

const char *columns_sql(const char *alias, const pg::Columns &columns) {
    return pg::join(
        columns.map([&](const pg::Column &column) { return pg::column_sql(alias, column.name); }));
}

// Equal values may still differ to a tracked expression, so only identical ones count.
pg::Strings identical_sql(const Definition &definition) {
    pg::Strings conditions;
    pg::Columns by_bytes;
    for (int position : definition.deciding_columns()) {
        const pg::Column &column = definition.columns[position];
        if (!pg::equal_means_identical(column)) {
            by_bytes.push(column);
            continue;
        }
        const char *given = pg::column_sql("s", column.name);
        const char *stored = pg::column_sql("t", column.name);
        conditions.push(psprintf("COALESCE(%s, %s IS NULL AND %s IS NULL)",
                                 citus::joinable_equal_sql(column.type, given, stored), given, stored));
    }
    if (!by_bytes.empty())
        conditions.push(psprintf("pg_catalog.record_image_eq(ROW(%s), ROW(%s))", columns_sql("s", by_bytes),
                                 columns_sql("t", by_bytes)));
    return conditions;
}

const char *stored_updated_at_sql(const table::History &history) {
    const pg::Column &column = *history.column(Meta::updated_at);
    return on_scale_sql(history, pg::column_sql("t", column.name), column.type, "time");
}

// A source row's updated_at, compared with its version's.
const char *compare_times_sql(const Definition &definition, const ShardSource &source, const char *sign) {
    return psprintf("%s OPERATOR(pg_catalog.%s) %s", source.time_sql(definition.source.updated_at), sign,
                    stored_updated_at_sql(definition.history()));
}

const char *discarded_sql(const Definition &definition, const ShardSource &source) {
    const table::History &history = definition.history();
    const Source &call = definition.source;
    const Rules &rules = definition.rules;
    pg::Strings conditions{R"(t."scd2 count" OPERATOR(pg_catalog.=) 1)"};

    // Times are read for every row, so that a bad one is refused whether or not the row changed.
    auto read = [&](const std::optional<Output> &time) {
        if (time)
            conditions.push(
                psprintf("(%s IS NOT NULL OR %s IS NULL)", source.time_sql(time), source.output_sql(*time)));
    };
    read(call.first_valid_from);
    if (rules.is_log()) {
        // The events that delivered_until() covers.
        conditions.push(compare_times_sql(definition, source, "<="));
        conditions.push(psprintf("%s OPERATOR(pg_catalog.<=) %s", stored_updated_at_sql(history),
                                 history.scale.sql(rules.believable_until)));
        return pg::join(conditions, " AND ");
    }

    if (rules.strategy == Strategy::timestamp)
        conditions.push(compare_times_sql(definition, source, "="));
    else if (rules.needs_updated_at())
        conditions.push(psprintf("%s IS NOT NULL", source.time_sql(call.updated_at)));
    else
        read(call.updated_at);
    if (call.deleted_when)
        conditions.push(psprintf("%s IS NOT TRUE", source.output_sql(*call.deleted_when)));
    conditions.push(R"(s."scd2 count" OPERATOR(pg_catalog.=) 1)");
    conditions.push(psprintf("NOT %s", history.is_tombstone_sql("t")));
    conditions.append(identical_sql(definition));
    return pg::join(conditions, " AND ");
}

// The join pairs no key that has a NULL part, so such a version may have a row after all.
const char *version_matters_sql(const Definition &definition, const pg::Strings &key) {
    return pg::fill(
        R"((s."scd2 rank" IS NOT NULL OR pg_catalog.num_nulls({key}) OPERATOR(pg_catalog.>) 0
            OR t."scd2 count" OPERATOR(pg_catalog.>) 1
            OR ({deletes} AND t."scd2 in scope" AND NOT {tombstone})))",
        {{"key", pg::join(key)},
         {"deletes", definition.rules.deletes_missing_keys() ? "true" : "false"},
         {"tombstone", definition.history().is_tombstone_sql("t")}});
}

const char *comparison_sql(const Definition &definition, const ShardSource &source,
                           const pg::Columns &version_columns) {
    const table::History &history = definition.history();
    const table::Key &key = definition.key();
    pg::Strings given = key.sql(history.relid, "s");
    pg::Strings stored = key.sql(history.relid, "t");
    pg::Strings same_key;
    for (int i = 0; i < key.size(); i++)
        same_key.push(citus::joinable_equal_sql(key.parts[i].value.type, given[i], stored[i]));

    // Counting a key's rows takes a sort, which a unique index makes needless.
    auto over = [](const char *function, const pg::Strings &parts, bool unique,
                   const char *order = "") -> const char * {
        return unique ? "1"
                      : psprintf("pg_catalog.%s OVER (PARTITION BY %s %s)", function, pg::join(parts), order);
    };
    bool is_log = definition.rules.is_log();
    const char *latest_first =
        is_log ? psprintf("ORDER BY %s DESC", source.time_sql(definition.source.updated_at)) : "";
    bool unique_rows = source.has_unique_key();
    bool unique_versions = definition.target.open_indexes.size() == 1 &&
                           definition.target.open_indexes[0].table == history.relid;
    return pg::fill(comparison, {{"discarded", discarded_sql(definition, source)},
                                 {"stale", is_log ? compare_times_sql(definition, source, "<") : "false"},
                                 {"text", citus::function_sql("scd2_row_text")},
                                 {"row", columns_sql("s", source.outputs())},
                                 {"version", columns_sql("t", version_columns)},
                                 {"owns_version", owns_version},
                                 {"version_matters", version_matters_sql(definition, stored)},
                                 {"tombstone", history.is_tombstone_sql("t")},
                                 {"rank", over("row_number()", given, unique_rows, latest_first)},
                                 {"rows_of_key", over("count(*)", given, unique_rows || is_log)},
                                 {"versions_of_key", over("count(*)", stored, unique_versions)},
                                 {"source", source.from_sql()},
                                 {"open", open_versions_sql(definition)},
                                 {"same_key", pg::join(same_key, " AND ")}});
}

// Turns the comparison's groups into candidates and counts.
class Collector {
public:
    Collector(SourceSide &source, OpenSide &open, Candidates &candidates, TupleDesc row_columns,
              TupleDesc version_columns)
        : source_(source), open_(open), candidates_(candidates), rows_(row_columns),
          versions_(version_columns) {}

    void add(TupleTableSlot *group) {
        slot_getallattrs(group);
        int64 count = DatumGetInt64(pg::get(group, count_field).value);
        Impact &impact = candidates_.impact;
        if (pg::is_true(pg::get(group, live_field))) {
            impact.live += count;
            impact.live_in_scope += pg::is_true(pg::get(group, in_scope_field)) ? count : 0;
        }

        NullableDatum pair = pg::get(group, pair_field);
        if (pair.isnull) {
            Discarded &discarded = candidates_.discarded;
            (pg::is_true(pg::get(group, stale_field)) ? discarded.stale : discarded.unchanged) += count;
            impact.source_rows += count;
            return;
        }
        pg::Strings texts = pg::strings_of(pair.value);
        if (texts[0]) {
            impact.source_rows += count;
            repeat(rows_, texts[0], count, [&] { candidates_.add(source_, row_); });
        }
        if (texts[1])
            repeat(versions_, texts[1], count, [&] { candidates_.add(open_, row_, 0); });
    }

private:
    // Exact copies arrive as one group.
    void repeat(citus::RowText &codec, const char *text, int64 count, pg::Callback<void()> add) {
        TupleTableSlot *values = codec.read(text);
        row_.point_at(values->tts_values, values->tts_isnull);
        for (int64 copy = 0; copy < count; copy++) {
            CHECK_FOR_INTERRUPTS();
            add();
        }
    }

    SourceSide &source_;
    OpenSide &open_;
    Candidates &candidates_;
    citus::RowText rows_;
    citus::RowText versions_;
    pg::Row row_;
};

} // namespace

bool find_on_workers(const Definition &definition, SourceSide &source, OpenSide &open, Candidates &candidates,
                     pg::Progress &progress) {
    if (!definition.history().distribution)
        return false;
    ShardSource shards(definition);
    if (!shards.is_aligned() || !shards.is_portable())
        return false;

    TupleDesc version_columns = pg::Select(open_versions_sql(definition)).columns();
    pg::Select query(comparison_sql(definition, shards, pg::columns_of(version_columns)));
    if (!citus::runs_shard_by_shard(query))
        return false;

    progress.begin("comparing on the workers");
    Collector collector(source, open, candidates, pg::descriptor_of(shards.outputs()), version_columns);
    query.stream([&](TupleTableSlot *group) {
        progress.count_row();
        collector.add(group);
    });
    return true;
}

} // namespace scd2::snapshot
