#include "snapshot/sides.h"

#include "citus/callers_text.h"
#include "citus/statements.h"
#include "pg/errors.h"
#include "pg/transaction.h"
#include "snapshot/budget.h"
#include "table/shards.h"

extern "C" {
#include "parser/parse_coerce.h"
#include "utils/snapmgr.h"
}

namespace scd2::snapshot {
namespace {

using table::Meta;

pg::Strings version_columns(const Definition &definition) {
    pg::Strings columns =
        definition.columns.map([](const pg::Column &column) { return quote_identifier(column.name); });
    for (Meta meta : table::all_meta)
        if (definition.history().column(meta))
            columns.push(definition.history().meta_sql(meta));
    return columns;
}

pg::Rows read_open_versions(const Definition &definition, const Queries &queries) {
    if (queries.open)
        return {*queries.open, nullptr, list_kilobytes()};
    pg::Select all(psprintf("SELECT %s FROM %s AS t", pg::join(version_columns(definition)),
                            evolved_table_sql(definition)));
    pg::HeapScan *heap = pg::HeapScan::of(all.plan());
    if (!heap)
        return {pg::Select(open_versions_sql(definition)), nullptr, list_kilobytes()};

    for (const table::OpenIndex &index : definition.target.open_indexes)
        heap->narrow_to(index.table, index.index);
    return {all, heap, list_kilobytes()};
}

// The open versions, fetched from their shards before a delete_scope that the shards cannot evaluate.
const char *gathered_table_sql(const Definition &definition) {
    pg::Strings columns = pg::names_of(definition.columns);
    for (const pg::Column &other : definition.history().all_columns)
        if (!pg::contains(columns, other.name))
            columns.push(other.name);
    return pg::fill(R"(
        (WITH gathered AS MATERIALIZED (SELECT {columns}, tableoid, ctid FROM {table} AS t WHERE {open})
         TABLE gathered))",
                    {{"columns", pg::join(columns.map(quote_identifier))},
                     {"table", evolved_table_sql(definition)},
                     {"open", definition.history().is_open_sql()}});
}

Queries plan_once(const Definition &definition) {
    Queries queries{pg::Select(definition.source.query_sql()), std::nullopt, {}};
    queries.source.plan();
    if ((definition.delete_scope_sql || definition.history().distribution) && !definition.target.created) {
        queries.open = pg::Select(open_versions_sql(definition));
        if (definition.history().distribution && !citus::can_plan(*queries.open))
            queries.open = pg::Select(open_versions_sql(definition, gathered_table_sql(definition)));
        table::portably(definition.history(), [&] { queries.open->plan(); });
    }
    return queries;
}

pg::Vec<Oid> children_of_all(const List *relations, pg::Callback<pg::Vec<Oid>(Oid)> children_of) {
    pg::Vec<Oid> parents;
    ListCell *cell;
    foreach (cell, relations)
        // A plan also lists its constants of type oid, which may be anything.
        if (char kind = get_rel_relkind(lfirst_oid(cell));
            kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE || kind == RELKIND_FOREIGN_TABLE)
            parents.push(lfirst_oid(cell));
    std::ranges::sort(parents);
    pg::Vec<Oid> children;
    for (Oid parent : std::span(parents.begin(), std::unique(parents.begin(), parents.end())))
        children.append(children_of(parent));
    return children;
}

} // namespace

const char *evolved_table_sql(const Definition &definition) {
    const table::History &history = definition.history();
    pg::Strings columns{"tableoid", "ctid"};
    bool evolved = true;
    for (const pg::Column &wanted : definition.columns) {
        int position = pg::find_column(history.all_columns, wanted.name);
        const char *name = quote_identifier(wanted.name);
        const char *stored = quote_identifier(definition.target.stored_name(wanted.name));
        if (!pg::same(stored, name))
            columns.push(psprintf("%s::%s AS %s", stored, pg::type_sql(wanted.type), stored));
        else if (position >= 0 && history.all_columns[position].type == wanted.type) {
            columns.push(name);
            continue;
        }
        evolved = false;
        columns.push(psprintf("%s::%s%s AS %s", position < 0 ? "NULL" : stored, pg::type_sql(wanted.type),
                              pg::collate_sql(wanted.collation), name));
    }
    if (evolved)
        return history.sql;
    for (const pg::Column &other : history.all_columns)
        if (pg::find_column(definition.columns, other.name) < 0)
            columns.push(quote_identifier(other.name));
    return psprintf("(SELECT %s FROM %s)", pg::join(columns), history.sql);
}

const char *open_versions_sql(const Definition &definition, const char *table) {
    return citus::with_callers_text(pg::fill(
        R"(SELECT {columns}, tableoid, ctid, {in_scope} AS "scd2 in scope" FROM {table} AS {alias} WHERE {open})",
        {{"columns", pg::join(version_columns(definition))},
         {"in_scope", definition.delete_scope_sql ? definition.delete_scope_sql : "true"},
         {"table", table ? table : evolved_table_sql(definition)},
         {"alias", quote_identifier(definition.alias())},
         {"open", definition.history().is_open_sql()}}));
}

// No lock of ours keeps a partition from being attached, and a plan does not say which ones it pruned. So the
// partitions are listed before and after planning, until the lists agree.
Queries Queries::plan(const Definition &definition) {
    auto now = [](Oid relid) { return pg::children_of(relid); };
    for (pg::Vec<Oid> before = children_of_all(definition.source.relations, now);;) {
        Queries queries = plan_once(definition);
        queries.children = children_of_all(queries.relations(), now);
        if (std::ranges::equal(queries.children, before))
            return queries;
        before = queries.children;
    }
}

List *Queries::relations() const {
    return list_concat_copy(source.plan()->relationOids, open ? open->plan()->relationOids : NIL);
}

void Queries::check_snapshot() const {
    const List *all = relations();
    ListCell *cell;
    foreach (cell, all)
        pg::check_snapshot_covers(lfirst_oid(cell));
    auto seen = [](Oid relid) { return pg::children_seen_by(relid, GetActiveSnapshot()); };
    if (!std::ranges::equal(children_of_all(all, seen), children))
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
            errmsg("a table that the run reads has gained or lost partitions since the transaction began"),
            errhint("Retry the transaction."));
}

SourceSide::SourceSide(const Definition &definition, const pg::Select &query)
    : definition_(definition), source_(definition.source),
      rows_(query, pg::HeapScan::of(query.plan()), list_kilobytes()),
      values_(pg::allocate<Datum>(source_.outputs.size())),
      nulls_(pg::allocate<bool>(source_.outputs.size())) {
    for (int i = 0; i < definition.columns.size(); i++) {
        const table::Fit &fit = definition.target.evolution.fits[i];
        // Values are taken on trust from here on, and a type or function that the query uses is not locked.
        if (TupleDescAttr(query.columns(), i)->atttypid != fit.source.type)
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("source column \"%s\" changed its type during the run", fit.source.name),
                    errhint("Retry the transaction."));
        if (!fit.blockers && IsBinaryCoercible(fit.source.type, fit.stored.type) &&
            (fit.stored.typmod < 0 || fit.stored.typmod == fit.source.typmod))
            continue;
        Conversion &conversion =
            conversions_.push({i, {fit.source, fit.stored.type, fit.stored.typmod}, {}, nullptr});
        if (fit.blockers) {
            pg::Column unlimited = table::storable(fit.source);
            conversion.back = {fit.stored, unlimited.type};
            conversion.equal = pg::make<pg::Equality>(unlimited);
        }
    }
    for (std::optional<Output> *output : {&source_.updated_at, &source_.first_valid_from})
        if (*output)
            (*output)->column = column_of(**output);
}

std::optional<TimestampTz> SourceSide::updated_instant(pg::Row &row) const {
    const std::optional<Output> &output = source_.updated_at;
    if (!output || row[output->position].isnull)
        return std::nullopt;
    return pg::TimeScale{TIMESTAMPTZOID, definition_.history().scale.zone}.from(
        row[output->position].value, output->column.type, output->column.name);
}

pg::Column SourceSide::column_of(const Output &output) const {
    pg::Column column = output.column;
    if (output.position < definition_.columns.size())
        column.type = getBaseType(definition_.columns[output.position].type);
    return column;
}

pg::Row &SourceSide::converted(pg::Row &row) {
    for (int i = source_.outputs.size() - 1; i >= 0; i--) {
        NullableDatum value = row[i];
        values_[i] = value.value;
        nulls_[i] = value.isnull;
    }
    for (const Conversion &conversion : conversions_)
        if (Datum &value = values_[conversion.column]; !nulls_[conversion.column])
            value = conversion.equal ? fitted(conversion, value) : conversion.to_stored(value);
    converted_.point_at(values_, nulls_, row.tuple());
    return converted_;
}

Datum SourceSide::fitted(const Conversion &conversion, Datum value) const {
    Datum stored = 0;
    pg::rewording(
        [&] {
            stored = conversion.to_stored(value);
            if (!(*conversion.equal)(pg::present(value), pg::present(conversion.back(stored))))
                ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("It would be rounded or cut."));
        },
        [&](ErrorData &error) {
            if (!pg::is_data_error(error) && error.sqlerrcode != ERRCODE_FEATURE_NOT_SUPPORTED)
                return;
            const table::Fit &fit = definition_.target.evolution.fits[conversion.column];
            pg::restate(error, ERRCODE_DATATYPE_MISMATCH,
                        psprintf("a value does not fit column \"%s\" of %s, and these depend on its type: %s",
                                 fit.stored.name, definition_.history().sql, fit.blockers),
                        table::blockers_hint);
        });
    return stored;
}

OpenSide::OpenSide(const Definition &definition, const Queries &queries)
    : history_(definition.history()), rows_(read_open_versions(definition, queries)),
      reads_heap_(rows_.heap()), has_scope_(definition.delete_scope_sql),
      has_tombstones_(history_.column(Meta::is_deleted)), first_meta_(definition.columns.size()),
      first_sql_only_(position(Meta::is_deleted) + has_tombstones_) {
    for (Meta meta : {Meta::updated_at, Meta::valid_from, Meta::valid_to})
        time_types_[static_cast<int>(meta)] = history_.column(meta)->type;
}

bool OpenSide::says_deleted(pg::Row &row) const {
    NullableDatum flag = row[position(Meta::is_deleted)];
    return !flag.isnull && pg::view_of(flag.value) == "True";
}

OpenVersion OpenSide::version(pg::Row &row) const {
    bool tombstone = is_tombstone(row);
    std::optional<Time> start = time(row, Meta::valid_from);
    return stored_version(start, time(row, Meta::updated_at), tombstone);
}

Place OpenSide::place(pg::Row &row, pg::Address address) const {
    if (reads_heap_)
        return {rows_.heap()->table_of(address), pg::HeapScan::tid_of(address)};
    return {DatumGetObjectId(row[first_sql_only_ + table_oid].value),
            *reinterpret_cast<ItemPointer>(DatumGetPointer(row[first_sql_only_ + tid].value))};
}

} // namespace scd2::snapshot
