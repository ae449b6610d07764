#include "table/history.h"

#include "pg/spi.h"
#include "table/cluster.h"
#include "table/lock.h"

extern "C" {
#include "access/relation.h"
#include "catalog/partition.h"
#include "utils/syscache.h"
}

namespace scd2::table {
namespace {

bool is_whole_table(Oid relid) {
    char kind = get_rel_relkind(relid);
    return (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) && !get_rel_relispartition(relid);
}

const char *missing_meta_column(Oid relid, const MetaNames &names) {
    for (Meta meta : all_meta)
        if (meta != Meta::is_deleted && get_attnum(relid, names[meta]) <= 0)
            return names[meta];
    return nullptr;
}

[[noreturn]] void refuse_other_relation(const char *sql, const char *detail, const char *hint) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("%s is not a history table", sql),
            errdetail_internal("%s", detail), errhint("%s", hint));
}

bool is_time(Meta meta) {
    return meta != Meta::scd_id && meta != Meta::is_deleted;
}

bool can_hold(Meta meta, Oid type) {
    return is_time(meta) ? type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID
                         : type == TEXTOID || type == VARCHAROID;
}

// How to turn a column's values into `type`. In `sql`, {value} stands for the column.
struct Conversion {
    const char *type = nullptr;
    const char *sql = nullptr;
    const char *largest = nullptr; // a greater number is no time, but can mark an open version

    const char *alteration(const char *name) const {
        const char *value = pg::fill(sql, {{"value", name}});
        if (largest)
            value = psprintf("CASE WHEN %s::numeric > %s THEN 'infinity' ELSE %s END", name, largest, value);
        return psprintf("ALTER COLUMN %s TYPE %s USING %s", name, type, value);
    }
};

// ISO 8601, as SQL constants.
constexpr const char *zoneless_pattern = "'^([0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)?|-?infinity)$'";
constexpr const char *zoned_pattern =
    "'^ *[0-9][0-9][0-9][0-9]-[0-9-]+[T ][0-9:.]+ *(Z|UTC|GMT|[+-][0-9:]+|[a-z]+/[a-z_/-]+) *$'";

// dbt stores times as updated_at has them, so only the values show what they mean. Null if they do not.
const char *spelling_of_times(const History &history, const pg::Strings &columns) {
    check_sees_all_rows(history.relid);
    const char *query = pg::fill(R"(
        WITH sample AS (
            SELECT count(*) AS total, count(number) AS numbers, min(number) AS lowest,
                   percentile_disc(0.5) WITHIN GROUP (ORDER BY number) FILTER (WHERE number > 0) AS usual,
                   count(*) FILTER (WHERE value ~* {zoned}) AS zoned,
                   count(*) FILTER (WHERE value ~* {zoneless}) AS zoneless
            FROM (SELECT trim(unnest(ARRAY[{columns}]::text[])) FROM {table}) AS stored (value),
                 CAST(substring(value FROM '^-?[0-9]+(?:[.][0-9]+)?(?:e[+][0-9]+)?$') AS numeric) AS number
            WHERE value IS NOT NULL)
        SELECT CASE WHEN total = 0 THEN 'seconds' WHEN zoneless = total THEN 'zoneless'
                    WHEN zoned = total THEN 'zoned' WHEN zoned + zoneless = total THEN 'mixed'
                    WHEN numbers < total THEN NULL
                    WHEN lowest >= 1e7 AND usual BETWEEN 19e6 AND 22e6 THEN 'days'
                    WHEN lowest >= 1e13 AND usual BETWEEN 19e12 AND 22e12 THEN 'digits'
                    WHEN usual BETWEEN 1e8 AND 1e10 THEN 'seconds'
                    WHEN usual BETWEEN 1e11 AND 1e13 THEN 'milliseconds'
                    WHEN usual BETWEEN 1e14 AND 1e16 THEN 'microseconds'
                    WHEN usual BETWEEN 1e17 AND 1e19 THEN 'nanoseconds' END
        FROM sample)",
                                 {{"columns", pg::join(columns)},
                                  {"table", history.sql},
                                  {"zoned", zoned_pattern},
                                  {"zoneless", zoneless_pattern}});
    MemoryContext context = CurrentMemoryContext;
    const char *spelling = nullptr;
    pg::with_spi([&] {
        pg::with_fixed_settings([&] {
            // Unlike pg::run(), this works within a parallel query, where a lookup may be.
            pg::Select(query).stream([&](TupleTableSlot *row) {
                slot_getallattrs(row);
                if (!row->tts_isnull[0])
                    spelling = MemoryContextStrdup(context, pg::string_of(row->tts_values[0]));
            });
        });
    });
    return spelling;
}

// Each gives the same times under any settings. Text without a zone stays without, if it can.
Conversion conversion_of_times(const History &history, const pg::Strings &columns) {
    const char *mixed =
        psprintf("CASE WHEN {value}::text !~* %s THEN {value}::text::timestamp AT TIME ZONE %s "
                 "ELSE {value}::text::timestamptz END",
                 zoned_pattern, quote_literal_cstr(pg_get_timezone_name(history.layout.zone)));
    const std::pair<const char *, Conversion> known[]{
        {"zoneless", {"timestamp", "{value}::text::timestamp"}},
        {"zoned", {"timestamptz", "{value}::text::timestamptz"}},
        {"mixed", {"timestamptz", mixed}},
        {"days", {"timestamp", "{value}::text::timestamp", "99991231"}},
        {"digits",
         {"timestamp", "overlay({value}::text PLACING 'T' FROM 9 FOR 0)::timestamp", "99991231235959"}},
        {"seconds", {"timestamptz", "to_timestamp({value}::numeric)", "1e12"}},
        {"milliseconds", {"timestamptz", "to_timestamp({value}::numeric / 1e3)", "1e15"}},
        {"microseconds", {"timestamptz", "to_timestamp({value}::numeric / 1e6)", "1e18"}},
        {"nanoseconds", {"timestamptz", "to_timestamp({value}::numeric / 1e9)", "9e18"}},
    };
    const char *spelling = spelling_of_times(history, columns);
    for (const auto &[name, conversion] : known)
        if (pg::same(name, spelling))
            return conversion;
    return {};
}

bool has_default(Oid relid, const char *column) {
    HeapTuple row = SearchSysCacheAttName(relid, column);
    bool found = reinterpret_cast<Form_pg_attribute>(GETSTRUCT(row))->atthasdef;
    ReleaseSysCache(row);
    return found;
}

void check_meta_types(const History &history) {
    pg::Vec<Meta> unfit;
    pg::Strings described;
    pg::Strings time_columns;
    for (Meta meta : all_meta) {
        const pg::Column *column = history.column(meta);
        if (!column || can_hold(meta, column->type))
            continue;
        unfit.push(meta);
        described.push(psprintf("%s is %s", history.meta_sql(meta), format_type_be(column->type)));
        if (is_time(meta))
            time_columns.push(history.meta_sql(meta));
    }
    if (unfit.empty())
        return;

    const char *message =
        psprintf("meta columns of %s have the wrong type: %s", history.sql, pg::join(described));
    Conversion times = time_columns.empty() ? Conversion() : conversion_of_times(history, time_columns);
    if (!time_columns.empty() && !times.sql)
        ereport(
            ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg_internal("%s", message),
            errdetail("Their values are neither ISO 8601 times nor times counted from 1970."),
            errhint("Convert these columns to timestamptz, and the source's updated_at in the same way. If "
                    "they hold no times, start a new table with the check strategy."));

    // A boolean's own text is 'true', which would bring deleted keys back.
    const Conversion flag{"text", "CASE WHEN {value}::text::boolean THEN 'True' ELSE 'False' END"};
    const Conversion id{"text", "{value}::text"};
    pg::Strings alterations;
    for (Meta meta : unfit) {
        const char *name = history.meta_sql(meta);
        if (has_default(history.relid, history.layout.meta[meta]))
            alterations.push(psprintf("ALTER COLUMN %s DROP DEFAULT", name));
        alterations.push((is_time(meta) ? times : meta == Meta::is_deleted ? flag : id).alteration(name));
    }
    const char *in_call = times.sql ? psprintf("Read the source's updated_at likewise, as %s, and give any "
                                               "valid_to_current as a time. ",
                                               pg::fill(times.sql, {{"value", "updated_at"}}))
                                    : "";
    ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg_internal("%s", message),
            errhint("%sDrop any view that uses these columns, and convert them: ALTER TABLE %s %s;", in_call,
                    history.sql, pg::join(alterations)));
}

void check_options_agree(const History &history, const LayoutOptions &options) {
    const Layout &layout = history.layout;
    MetaNames given = layout.meta.with(options.meta_columns);
    for (Meta meta : all_meta)
        if (!pg::same(given[meta], layout.meta[meta]))
            refuse_other_layout(history.sql, "meta_columns",
                                psprintf("\"%s\" for %s", layout.meta[meta], MetaNames()[meta]));
    if (options.time_zone && !pg::same_zone(pg::find_zone(options.time_zone), layout.zone))
        refuse_other_layout(history.sql, "time_zone",
                            psprintf("the zone %s", pg_get_timezone_name(layout.zone)));
    if (options.valid_to_current &&
        history.scale.parse(options.valid_to_current, "valid_to_current") != history.open_end)
        refuse_other_layout(history.sql, "valid_to_current",
                            psprintf("open versions that end at %s",
                                     layout.valid_to_current ? layout.valid_to_current : "NULL"));
}

} // namespace

History History::planned(const char *sql, const LayoutOptions &options) {
    History history;
    history.sql = sql;
    history.layout.meta = MetaNames().with(options.meta_columns);
    history.layout.zone = options.time_zone ? pg::find_zone(options.time_zone) : session_timezone;
    return history;
}

void History::set_time_type(Oid type, const LayoutOptions &options) {
    scale = {type, layout.zone};
    if (const char *end = adopted ? layout.valid_to_current : options.valid_to_current) {
        open_end = scale.parse(end, "valid_to_current");
        layout.valid_to_current = scale.text(*open_end);
    }
}

History History::describe(Oid relid, const LayoutOptions &options) {
    const char *sql = pg::relation_sql(relid);
    if (get_rel_relispartition(relid))
        refuse_other_relation(
            sql, "It is a partition.",
            psprintf("Name its table, %s.", pg::relation_sql(get_partition_parent(relid, true))));
    if (!is_whole_table(relid))
        refuse_other_relation(sql, "It is not a table.", "Name a table that scd2_snapshot() or dbt writes.");

    History history = planned(sql, options);
    history.relid = relid;
    history.distribution = cluster().distribution_of(relid);
    if (std::optional<Layout> stored = read_layout(relid)) {
        history.adopted = true;
        history.layout = *stored;
    }
    if (const char *missing = missing_meta_column(relid, history.layout.meta))
        refuse_other_relation(
            sql, psprintf("It has no column \"%s\".", missing),
            "Name a table that scd2_snapshot() or dbt writes. If its meta columns have other "
            "names than dbt's, give them as meta_columns.");

    Relation relation = relation_open(relid, NoLock);
    history.all_columns = pg::columns_of(RelationGetDescr(relation));
    relation_close(relation, NoLock);
    check_meta_types(history);
    history.set_time_type(
        history.column(Meta::valid_from)->type == TIMESTAMPTZOID ? TIMESTAMPTZOID : TIMESTAMPOID, options);
    if (history.adopted)
        check_options_agree(history, options);
    return history;
}

pg::Columns History::columns() const {
    pg::Columns result;
    for (const pg::Column &candidate : all_columns)
        if (!layout.meta.contains(candidate.name))
            result.push(candidate);
    return result;
}

void History::check_unaltered() const {
    Relation relation = try_relation_open(relid, NoLock);
    pg::Columns now = relation ? pg::columns_of(RelationGetDescr(relation)) : pg::Columns();
    if (relation)
        relation_close(relation, NoLock);
    if (!std::ranges::equal(now, all_columns, [](const pg::Column &a, const pg::Column &b) {
            return a.type == b.type && pg::same(a.name, b.name);
        }))
        ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
                errmsg("%s was altered or dropped during the run", sql),
                errhint("A function that the run calls must leave the table alone."));
}

const pg::Column *History::column(Meta meta) const {
    int position = pg::find_column(all_columns, layout.meta[meta]);
    return position < 0 ? nullptr : &all_columns[position];
}

const char *History::meta_sql(Meta meta, const char *alias) const {
    return pg::column_sql(alias, layout.meta[meta]);
}

const char *History::is_open_sql(const char *alias) const {
    const char *end = meta_sql(Meta::valid_to, alias);
    if (!open_end)
        return psprintf("(%s IS NULL)", end);
    pg::TimeScale own{column(Meta::valid_to)->type == TIMESTAMPTZOID ? Oid{TIMESTAMPTZOID}
                                                                     : Oid{TIMESTAMPOID},
                      layout.zone};
    return psprintf("(%s IS NULL OR %s OPERATOR(pg_catalog.=) %s)", end, end,
                    own.sql(own.from(TimestampGetDatum(*open_end), scale.type, "valid_to_current")));
}

const char *History::is_tombstone_sql(const char *alias) const {
    if (!column(Meta::is_deleted))
        return "false";
    return psprintf("((%s OPERATOR(pg_catalog.=) 'True') IS TRUE)", meta_sql(Meta::is_deleted, alias));
}

bool is_history_table(Oid relid) {
    return is_whole_table(relid) && (!missing_meta_column(relid, MetaNames()) || has_layout(relid));
}

} // namespace scd2::table
