#include "table/history.h"

extern "C" {
#include "access/relation.h"
#include "catalog/partition.h"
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

void check_meta_types(const History &history) {
    for (Meta meta : all_meta) {
        const pg::Column *column = history.column(meta);
        if (!column)
            continue;
        bool is_time = meta != Meta::scd_id && meta != Meta::is_deleted;
        Oid type = column->type;
        if (is_time ? type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID
                    : type == TEXTOID || type == VARCHAROID)
            continue;
        const char *wanted = is_time ? "timestamptz" : "text";
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("meta column \"%s\" of %s cannot be of type %s", column->name, history.sql,
                       format_type_be(type)),
                errhint("Convert it: ALTER TABLE %s ALTER COLUMN %s TYPE %s USING ...", history.sql,
                        quote_identifier(column->name), wanted));
    }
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
    history.distribution = citus::distribution_of(relid);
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
