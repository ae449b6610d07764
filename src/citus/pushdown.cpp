#include "citus/citus.h"

#include "citus/row_text.h"
#include "citus/shard_source.h"
#include "citus/statements.h"
#include "snapshot/find/discard.h"

namespace scd2::citus {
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
           pg_catalog.count(*)
    FROM (SELECT s.*, {rank} AS "scd2 rank", {rows_of_key} AS "scd2 count" FROM {source}) AS s
    FULL JOIN (SELECT t.*, {versions_of_key} AS "scd2 count" FROM ({open}) AS t) AS t ON {same_key}
    GROUP BY 1, 2, 3)";

enum Field { pair_field, live_field, in_scope_field, count_field };

// A key's version is joined to each of its rows, and goes with the first.
constexpr const char *owns_version =
    R"((t."scd2 count" IS NOT NULL AND COALESCE(s."scd2 rank", 1) OPERATOR(pg_catalog.=) 1))";

const char *columns_sql(const char *alias, const pg::Columns &columns) {
    return pg::join(
        columns.map([&](const pg::Column &column) { return pg::column_sql(alias, column.name); }));
}

// Equal values may still differ to a tracked expression, so only identical ones count.
pg::Strings identical_sql(const Plan &plan, const pg::Vec<int> &columns) {
    pg::Strings conditions;
    pg::Columns by_bytes;
    for (int position : columns) {
        const pg::Column &column = plan.columns[position];
        if (!pg::equal_means_identical(column)) {
            by_bytes.push(column);
            continue;
        }
        const char *given = pg::column_sql("s", column.name);
        const char *stored = pg::column_sql("t", column.name);
        conditions.push(psprintf("COALESCE(%s, %s IS NULL AND %s IS NULL)",
                                 joinable_equal_sql(column.type, given, stored), given, stored));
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
const char *compare_times_sql(const Plan &plan, const ShardSource &source, const char *sign) {
    return psprintf("%s OPERATOR(pg_catalog.%s) %s", source.time_sql(plan.source.updated_at), sign,
                    stored_updated_at_sql(plan.history()));
}

const char *discarded_sql(const Plan &plan, const ShardSource &source) {
    const table::History &history = plan.history();
    const Discard discard(plan);
    pg::Strings conditions{R"(t."scd2 count" OPERATOR(pg_catalog.=) 1)"};
    auto read = [&](const std::optional<Selected> &time) {
        if (time)
            conditions.push(
                psprintf("(%s IS NOT NULL OR %s IS NULL)", source.time_sql(time), source.output_sql(*time)));
    };
    read(plan.source.first_valid_from);
    switch (discard.updated_at) {
    case Discard::same:
        conditions.push(compare_times_sql(plan, source, "="));
        break;
    case Discard::given:
        conditions.push(psprintf("%s IS NOT NULL", source.time_sql(plan.source.updated_at)));
        break;
    case Discard::any:
        read(plan.source.updated_at);
    }
    if (plan.source.deleted_when)
        conditions.push(psprintf("%s IS NOT TRUE", source.output_sql(*plan.source.deleted_when)));
    conditions.push(R"(s."scd2 count" OPERATOR(pg_catalog.=) 1)");
    conditions.push(psprintf("NOT %s", history.is_tombstone_sql("t")));
    conditions.append(identical_sql(plan, discard.identical));
    return pg::join(conditions, " AND ");
}

// The join pairs no key that has a NULL part, so such a version may have a row after all.
const char *version_matters_sql(const Plan &plan, const pg::Strings &key) {
    return pg::fill(
        R"((s."scd2 rank" IS NOT NULL OR pg_catalog.num_nulls({key}) OPERATOR(pg_catalog.>) 0
            OR t."scd2 count" OPERATOR(pg_catalog.>) 1
            OR ({deletes} AND t."scd2 in scope" AND NOT {tombstone})))",
        {{"key", pg::join(key)},
         {"deletes", Discard(plan).absent_versions ? "false" : "true"},
         {"tombstone", plan.history().is_tombstone_sql("t")}});
}

const char *comparison_sql(const Plan &plan, const ShardSource &source, const pg::Columns &version_columns) {
    const table::History &history = plan.history();
    const table::Key &key = plan.key();
    pg::Strings given = key.sql(history.relid, "s");
    pg::Strings stored = key.sql(history.relid, "t");
    pg::Strings same_key;
    for (int i = 0; i < key.size(); i++)
        same_key.push(joinable_equal_sql(key.parts[i].value.type, given[i], stored[i]));

    // Counting a key's rows takes a sort, which a unique index makes needless.
    auto over = [](const char *function, const pg::Strings &parts, bool unique) -> const char * {
        return unique ? "1" : psprintf("pg_catalog.%s OVER (PARTITION BY %s)", function, pg::join(parts));
    };
    bool unique_rows = source.has_unique_key();
    bool unique_versions =
        plan.target.open_indexes.size() == 1 && plan.target.open_indexes[0].table == history.relid;
    return pg::fill(comparison, {{"discarded", discarded_sql(plan, source)},
                                 {"text", function_sql("scd2_row_text")},
                                 {"row", columns_sql("s", source.outputs())},
                                 {"version", columns_sql("t", version_columns)},
                                 {"owns_version", owns_version},
                                 {"version_matters", version_matters_sql(plan, stored)},
                                 {"tombstone", history.is_tombstone_sql("t")},
                                 {"rank", over("row_number()", given, unique_rows)},
                                 {"rows_of_key", over("count(*)", given, unique_rows)},
                                 {"versions_of_key", over("count(*)", stored, unique_versions)},
                                 {"source", source.from_sql()},
                                 {"open", open_versions_sql(plan)},
                                 {"same_key", pg::join(same_key, " AND ")}});
}

// Turns the comparison's groups into candidates and counts.
class Collector {
public:
    Collector(SourceRows &source, OpenVersions &open, Candidates &candidates, TupleDesc row_columns,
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
            candidates_.discarded += count;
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
    void repeat(RowText &codec, const char *text, int64 count, pg::Callback<void()> add) {
        TupleTableSlot *values = codec.read(text);
        row_.point_at(values->tts_values, values->tts_isnull);
        for (int64 copy = 0; copy < count; copy++) {
            CHECK_FOR_INTERRUPTS();
            add();
        }
    }

    SourceRows &source_;
    OpenVersions &open_;
    Candidates &candidates_;
    RowText rows_;
    RowText versions_;
    exec::Row row_;
};

} // namespace

bool find_on_workers(const Search &search) {
    const Plan &plan = search.plan;
    if (!plan.history().distribution)
        return false;
    ShardSource shards(plan);
    if (!shards.is_aligned() || !shards.is_portable())
        return false;

    TupleDesc version_columns = pg::Select(open_versions_sql(plan)).columns();
    pg::Select query(comparison_sql(plan, shards, pg::columns_of(version_columns)));
    if (!runs_shard_by_shard(query))
        return false;

    search.progress.begin("comparing on the workers");
    Collector collector(search.source, search.open, search.candidates, pg::descriptor_of(shards.outputs()),
                        version_columns);
    query.stream([&](TupleTableSlot *group) {
        search.progress.count_row();
        collector.add(group);
    });
    return true;
}

} // namespace scd2::citus
