#include "table/evolve.h"

#include "pg/compat.h"
#include "pg/spi.h"
#include "table/adopt.h"
#include "table/retype.h"
#include "table/row_type.h"
#include "table/views/upkeep.h"

extern "C" {
#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "parser/parse_coerce.h"
#include "utils/datetime.h"
}

namespace scd2::table {
namespace {

// Whether a column of type `wide` can hold every value of `narrow`, another type.
bool is_wider(Oid wide, Oid narrow) {
    constexpr std::array<Oid, 4> numbers{INT2OID, INT4OID, INT8OID, NUMERICOID};
    const Oid *wide_rank = std::ranges::find(numbers, wide);
    return (wide_rank != numbers.end() && std::ranges::find(numbers, narrow) < wide_rank) ||
           (wide == TEXTOID && narrow == VARCHAROID) || (wide == TIMESTAMPOID && narrow == DATEOID);
}

struct Digits {
    int whole;
    int fraction;
};

std::optional<Digits> digits_of(const pg::Column &column) {
    if (column.type != NUMERICOID)
        return Digits{column.type == INT2OID ? 5 : column.type == INT4OID ? 10 : 19, 0};
    if (column.typmod < 0)
        return std::nullopt;
    int precision = (column.typmod - VARHDRSZ) >> 16;
    int scale = (((column.typmod - VARHDRSZ) & 0x7ff) ^ 0x400) - 0x400;
    return Digits{precision - scale, scale};
}

// Whether the stored column's limit admits every value of a source column whose type is no wider.
bool limit_admits(const pg::Column &stored, const pg::Column &source) {
    if (stored.typmod < 0 || (stored.type == source.type && stored.typmod == source.typmod))
        return true;
    switch (stored.type) {
    case NUMERICOID: {
        std::optional<Digits> room = digits_of(stored);
        std::optional<Digits> needed = digits_of(source);
        return room && needed && needed->whole <= room->whole && needed->fraction <= room->fraction;
    }
    case TIMESTAMPOID:
        if (source.type == DATEOID)
            return true;
        [[fallthrough]];
    case TIMESTAMPTZOID:
    case TIMEOID:
    case TIMETZOID:
    case VARCHAROID:
    case BPCHAROID:
    case VARBITOID:
        return source.typmod >= 0 && source.typmod <= stored.typmod;
    default:
        return false;
    }
}

pg::Column without_domain(pg::Column column) {
    column.type = getBaseTypeAndTypmod(column.type, &column.typmod);
    if (Oid element = get_element_type(column.type); OidIsValid(element) && getBaseType(element) != element) {
        int32 typmod = -1;
        if (Oid array = get_array_type(getBaseTypeAndTypmod(element, &typmod)); OidIsValid(array)) {
            column.type = array;
            column.typmod = typmod;
        }
    }
    return column;
}

// An enum can be relabelled or dropped by a role that has never heard of the history.
pg::Column without_enum(const pg::Column &column) {
    if (!pg::is_enum_or_array_of_one(column.type))
        return column;
    return {column.name, type_is_array(column.type) ? Oid{TEXTARRAYOID} : Oid{TEXTOID}, -1,
            DEFAULT_COLLATION_OID};
}

Fit new_fit(const pg::Column &source, Storage storage) {
    return {source, storage.keep_enums ? storable(source) : without_enum(storable(source))};
}

// What keeps the server from changing the column's type, here or in a partition: mostly views. Whatever holds
// a value of the table's row type, also inside another type, is in the way of every column.
// Without `column`, only those holders are named. The views of scd2_create_views() change with the table, so
// what counts is whatever else uses them.
const char *blockers_of(const History &history, const char *column = nullptr) {
    pg::Strings blockers;
    auto as_text = [](Oid id) -> const char * { return psprintf("%u", id); };
    const pg::Strings lookups = rules_that_only_name(get_rel_type_id(history.relid)).map(as_text);
    pg::Strings own_views;
    pg::Strings own_reports;
    for (const View &view : views_of(history.relid)) {
        own_views.push(as_text(view.relid));
        for (const View &report : View::over(view.relid))
            own_reports.push(as_text(report.relid));
    }
    pg::with_fixed_settings([&] {
        blockers = pg::run(R"(
            WITH RECURSIVE family (relid) AS (
                SELECT unnest($1 || $4::oid[])
                UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid
            ), columns AS (
                SELECT attrelid, attnum FROM pg_attribute JOIN family ON attrelid = relid WHERE attname = $2::name
            ), types (typid) AS (
                SELECT reltype FROM pg_class JOIN family ON oid = relid
                UNION
                SELECT coalesce(c.reltype, objid) FROM types JOIN pg_depend ON refobjid = typid
                LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid
                WHERE refclassid = 'pg_type'::regclass AND (classid = 'pg_type'::regclass OR c.relkind IN ('v', 'c'))
            ), users AS (
                SELECT classid, objid FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND (refobjid, refobjsubid) IN (TABLE columns)
                  AND (classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
                       OR classid = 'pg_attrdef'::regclass AND deptype = 'n')
                UNION
                SELECT classid, objid FROM pg_depend LEFT JOIN pg_proc p ON p.oid = objid
                WHERE refclassid = 'pg_type'::regclass AND refobjid IN (TABLE types)
                  AND (classid = 'pg_rewrite'::regclass
                       AND NOT (objid = ANY ($3::oid[]) AND refobjid = (SELECT reltype FROM pg_class WHERE oid = $1))
                       OR classid = 'pg_class'::regclass
                       AND (SELECT relkind NOT IN ('v', 'c') FROM pg_class WHERE oid = objid)
                       OR classid = 'pg_proc'::regclass AND p.prosqlbody IS NOT NULL)
            )
            SELECT CASE classid
                   WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class::regclass::text FROM pg_rewrite WHERE oid = objid)
                   WHEN 'pg_class'::regclass THEN objid::regclass::text
                   ELSE pg_describe_object(classid, objid, 0) END
            FROM users WHERE (classid, objid) NOT IN (
                SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = ANY (($4 || $5)::oid[]))
            UNION
            SELECT 'the partitioning of ' || objid::regclass FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND (objid, objsubid) IN (TABLE columns) AND deptype = 'i'
            ORDER BY 1)",
                           {history.relid, column, lookups, own_views, own_reports})
                       .texts(0);
    });
    return blockers.empty() ? nullptr : pg::join(blockers);
}

// Whether a key expression casts the column to less than it is to become. Such a cast, even one that the
// parser added, would outlive the widening and cut the new values.
struct Narrowing {
    AttrNumber column;
    Oid wanted;

    static bool found_in(Node *node, void *self) {
        if (!node)
            return false;
        const auto &sought = *static_cast<Narrowing *>(self);
        if (IsA(node, FuncExpr) && castNode(FuncExpr, node)->funcformat != COERCE_EXPLICIT_CALL &&
            is_wider(sought.wanted, exprType(node))) {
            auto *argument = static_cast<Node *>(linitial(castNode(FuncExpr, node)->args));
            if (IsA(argument, Var) && castNode(Var, argument)->varattno == sought.column)
                return true;
        }
        return pg::walk_expression(node, found_in, self);
    }
};

const char *key_as_blocker(const History &history, const pg::Column &wanted) {
    if (!history.adopted)
        return nullptr;
    Narrowing narrowing{get_attnum(history.relid, wanted.name), wanted.type};
    const Key key = history.key().as_written();
    for (Node *part : key.trees(history.relid))
        if (Narrowing::found_in(part, &narrowing))
            return psprintf("the key %s, which scd2_alter() can change", pg::join(history.layout.key));
    return nullptr;
}

void plan_retype(Evolution &evolution, const History &history, const pg::Column &stored,
                 const pg::Column &wanted) {
    if (history.distribution && pg::same(history.distribution->column, stored.name))
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("column \"%s\" of %s must change from %s to %s", stored.name, history.sql,
                       pg::type_name(stored), pg::type_name(wanted)),
                errdetail("Citus cannot change the column on which a table is distributed."),
                errhint("Call undistribute_table(), run again, and call create_distributed_table()."));
    evolution.alterations.push(retype_sql(history, stored, wanted));
    evolution.changes.push(psprintf("changed %s from %s to %s", quote_identifier(stored.name),
                                    pg::type_name(stored), pg::type_name(wanted)));
}

Fit plan_fit(Evolution &evolution, const History &history, const pg::Column &source, Storage storage) {
    Fit fit = new_fit(source, storage);
    int position = pg::find_column(history.all_columns, source.name);
    if (position < 0) {
        fit.added = true;
        evolution.alterations.push(psprintf("ADD COLUMN %s", fit.stored.definition_sql()));
        evolution.changes.push(
            psprintf("added %s %s", quote_identifier(source.name), pg::type_name(fit.stored)));
        return fit;
    }

    fit.stored = history.all_columns[position];
    pg::Column stored = without_domain(fit.stored);
    pg::Column given = without_domain(source);
    const bool leaves_enum = given.type != stored.type && pg::is_enum_or_array_of_one(stored.type);
    if (given.type != stored.type) {
        stored = without_enum(stored);
        given = without_enum(given);
    }
    bool widens = is_wider(given.type, stored.type);
    if (!widens && given.type != stored.type && !is_wider(stored.type, given.type))
        refuse_unrelated_type(history, fit.stored, source, new_fit(source, storage).stored,
                              blockers_of(history, source.name));
    if (!widens && !leaves_enum && limit_admits(stored, given))
        return fit;
    pg::Column wanted{source.name, widens ? given.type : stored.type, -1, stored.collation};
    fit.blockers = blockers_of(history, source.name);
    if (!fit.blockers)
        fit.blockers = key_as_blocker(history, wanted);
    if (!fit.blockers) {
        plan_retype(evolution, history, fit.stored, wanted);
        fit.stored = wanted;
        fit.retyped = true;
    }
    return fit;
}

// Whether the meta column can hold every value that a run writes into it.
bool meta_fits(const pg::Column &stored, const pg::Column &wanted) {
    if (wanted.type == TEXTOID)
        return stored.typmod < 0 || stored.typmod >= VARHDRSZ + 32;
    return stored.type == wanted.type && (stored.typmod < 0 || stored.typmod == MAX_TIMESTAMP_PRECISION);
}

void plan_meta_columns(Evolution &evolution, const History &history, bool tombstones) {
    for (const pg::Column &wanted : meta_columns(history, tombstones)) {
        int position = pg::find_column(history.all_columns, wanted.name);
        if (position < 0) {
            evolution.adds_tombstones = true;
            evolution.fills_by_update = blockers_of(history);
            evolution.alterations.push(psprintf("ADD COLUMN %s%s", wanted.definition_sql(),
                                                evolution.fills_by_update ? "" : " DEFAULT 'False'"));
            evolution.changes.push(psprintf("added %s text", quote_identifier(wanted.name)));
            continue;
        }
        const pg::Column &stored = history.all_columns[position];
        if (meta_fits(stored, wanted))
            continue;
        if (const char *blockers = blockers_of(history, wanted.name))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("meta column \"%s\" of %s must change from %s to %s", wanted.name, history.sql,
                           pg::type_name(stored), pg::type_name(wanted)),
                    errdetail("These prevent that: %s.", blockers), errhint("%s", blockers_hint));
        plan_retype(evolution, history, stored, wanted);
    }
}

} // namespace

pg::Column storable(const pg::Column &source) {
    pg::Column column = without_domain(source);
    if (column.type < FirstGenbkiObjectId)
        column.typmod = -1;
    if (!OidIsValid(column.collation))
        column.collation = get_typcollation(column.type);
    return column;
}

pg::Columns Evolution::stored() const {
    return fits.map([](const Fit &fit) { return fit.stored; });
}

Evolution plan_evolution(History &history, const pg::Columns &source, Storage storage) {
    Evolution evolution;
    if (!OidIsValid(history.relid)) {
        evolution.fits = source.map([&](const pg::Column &column) { return new_fit(column, storage); });
        history.all_columns = evolution.stored();
        history.all_columns.append(meta_columns(history, storage.tombstones));
        return evolution;
    }
    for (const pg::Column &column : source)
        evolution.fits.push(plan_fit(evolution, history, column, storage));
    int width = history.columns().size() + std::ranges::count_if(evolution.fits, &Fit::added);
    if (width > max_source_columns && width > history.columns().size())
        ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
                errmsg("%s would have %d columns besides its meta columns, and the limit is %d", history.sql,
                       width, max_source_columns),
                errhint("Select fewer columns, or pack some into one jsonb value."));
    plan_meta_columns(evolution, history, storage.tombstones);
    return evolution;
}

void evolve(const History &history, const Key &key, const Evolution &evolution) {
    key.for_definition(
        [&] { pg::run(psprintf("ALTER TABLE %s %s", history.sql, pg::join(evolution.alterations))); });

    const char *is_deleted = history.meta_sql(Meta::is_deleted);
    if (evolution.fills_by_update)
        pg::run(psprintf("UPDATE %s SET %s = 'False'", history.sql, is_deleted));
    // The default was only a way to fill the old rows without rewriting them.
    else if (evolution.adds_tombstones)
        pg::run(psprintf("ALTER TABLE %s ALTER COLUMN %s DROP DEFAULT", history.sql, is_deleted));
}

} // namespace scd2::table
