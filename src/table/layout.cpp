#include "table/layout.h"

#include "pg/parse.h"
#include "pg/settings.h"
#include "pg/spi.h"

extern "C" {
#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_index.h"
#include "commands/defrem.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/ruleutils.h"
}

namespace scd2::table {
namespace {

constexpr const char *constraint_name = "scd2_layout";
constexpr const char *format = "2";

// The condition ends in ROW(fields) IS NULL. Fields before `meta_field` are text constants.
enum Field {
    format_field,
    id_field,
    zone_field,
    valid_to_current_field,
    ids_reserved_field, // format 1 lacks it
    meta_field,
    key_field = meta_field + 5
};

bool is_partitioned(Oid relid) {
    return get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;
}

bool has_constraint(Oid relid) {
    return OidIsValid(get_relation_constraint_oid(relid, constraint_name, true));
}

// The table's name, the constraint's, and perhaps a number.
bool is_index_name(std::string_view name) {
    return name.substr(0, name.find_last_not_of("0123456789") + 1).ends_with("_scd2_layout");
}

struct LayoutIndex {
    Oid oid = InvalidOid;
    const char *tree = nullptr;
};

LayoutIndex find_index(Oid relid) {
    LayoutIndex found;
    if (!is_partitioned(relid))
        return found;
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
    Relation catalog = table_open(IndexRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, IndexIndrelidIndexId, true, nullptr, 1, &key);
    while (HeapTuple row = systable_getnext(scan)) {
        Oid index = reinterpret_cast<Form_pg_index>(GETSTRUCT(row))->indexrelid;
        bool null;
        Datum predicate = heap_getattr(row, Anum_pg_index_indpred, RelationGetDescr(catalog), &null);
        if (const char *name = get_rel_name(index); name && !null && is_index_name(name))
            found = {index, pg::string_of(predicate)};
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return found;
}

const char *stored_tree(Relation relation) {
    const TupleConstr *constraints = RelationGetDescr(relation)->constr;
    for (int i = 0; constraints && i < constraints->num_check; i++)
        if (pg::same(constraints->check[i].ccname, constraint_name))
            return constraints->check[i].ccbin;
    return find_index(RelationGetRelid(relation)).tree;
}

[[noreturn]] void refuse_unreadable(Oid relid) {
    ereport(
        ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
        errmsg("the layout of %s cannot be read", pg::relation_sql(relid)),
        errdetail("Constraint \"%s\" was edited, or written by a newer version of scd2.", constraint_name),
        errhint("Update the extension, or drop the constraint and take the table over anew."));
}

List *fields_of(Node *check) {
    if (!IsA(check, BoolExpr))
        return NIL;
    auto *test = static_cast<NullTest *>(llast(castNode(BoolExpr, check)->args));
    return IsA(test, NullTest) && IsA(test->arg, RowExpr) ? castNode(RowExpr, test->arg)->args : NIL;
}

// A constant's text, or a column's name.
const char *field_text(Oid relid, List *fields, int position) {
    auto *field = static_cast<Node *>(list_nth(fields, position));
    if (IsA(field, Var))
        return get_attname(relid, castNode(Var, field)->varattno, false);
    if (!IsA(field, Const) || exprType(field) != TEXTOID || castNode(Const, field)->constisnull)
        refuse_unreadable(relid);
    return pg::string_of(castNode(Const, field)->constvalue);
}

const char *key_part_sql(Oid relid, Node *part) {
    if (IsA(part, Var))
        return quote_identifier(get_attname(relid, castNode(Var, part)->varattno, false));
    const char *sql = nullptr;
    pg::with_fixed_settings(
        [&] { sql = deparse_expression(part, deparse_context_for("t", relid), false, false); });
    return sql;
}

// The server counts the offset in '+05:30' or 'UTC+2' westwards, as POSIX does and few people mean.
const char *unambiguous_zone(const char *text) {
    if (!text)
        return nullptr;
    pg_tz *zone = pg::find_zone(text);
    const char *name = pg_get_timezone_name(zone);
    const char *sign = name + (strncmp(name, "UTC", 3) == 0 || strncmp(name, "GMT", 3) == 0 ? 3 : 0);
    long offset = 0;
    if ((*sign == '+' || *sign == '-') && zone != session_timezone && pg_get_timezone_offset(zone, &offset) &&
        offset != 0)
        ereport(
            ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("time_zone \"%s\" is ambiguous", text),
            errdetail("PostgreSQL reads its sign the other way round from ISO 8601."),
            errhint(
                "Use a name such as Asia/Kolkata, or the hours east of Greenwich, such as '5.5' or '-8'."));
    return text;
}

[[noreturn]] void refuse_meta_columns(const char *detail) {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid meta_columns"),
            errdetail_internal("%s", detail),
            errhint("Give an object from dbt's names to yours, such as {\"dbt_valid_to\": \"valid_to\"}."));
}

} // namespace

bool MetaNames::contains(const char *name) const {
    return std::ranges::any_of(names, [&](const char *meta) { return pg::same(meta, name); });
}

MetaNames MetaNames::with(Jsonb *meta_columns) const {
    if (!meta_columns)
        return *this;
    if (!JB_ROOT_IS_OBJECT(meta_columns))
        refuse_meta_columns("It is not a JSON object.");

    MetaNames result = *this;
    const auto dbt = MetaNames().names;
    JsonbIterator *iterator = JsonbIteratorInit(&meta_columns->root);
    JsonbValue item;
    JsonbIteratorNext(&iterator, &item, true);
    while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY) {
        int position = pg::parse_word(pnstrdup(item.val.string.val, item.val.string.len),
                                      {dbt[0], dbt[1], dbt[2], dbt[3], dbt[4]}, "key of meta_columns");
        JsonbIteratorNext(&iterator, &item, true);
        if (item.type == jbvNull)
            continue;
        if (item.type != jbvString || item.val.string.len == 0 || item.val.string.len >= NAMEDATALEN)
            refuse_meta_columns(psprintf("The name for %s must be a string of 1 to %d bytes.", dbt[position],
                                         NAMEDATALEN - 1));
        result.names[position] = pnstrdup(item.val.string.val, item.val.string.len);
    }

    pg::Strings seen;
    for (const char *name : result.names) {
        if (pg::contains(seen, name))
            refuse_meta_columns(psprintf("Two meta columns would be named \"%s\".", name));
        seen.push(name);
    }
    return result;
}

LayoutOptions LayoutOptions::from(const pg::NamedArguments &arguments) {
    std::optional<Datum> meta_columns = arguments.value("meta_columns", JSONBOID);
    return {arguments.text("key"), arguments.text("valid_to_current"),
            meta_columns ? DatumGetJsonbP(*meta_columns) : nullptr,
            unambiguous_zone(arguments.text("time_zone"))};
}

std::optional<Layout> read_layout(Oid relid) {
    Relation relation = relation_open(relid, NoLock);
    const char *tree = relation->rd_rel->relispartition ? nullptr : stored_tree(relation);
    auto *check = static_cast<Node *>(tree ? stringToNode(tree) : nullptr);
    relation_close(relation, NoLock);
    if (!check)
        return std::nullopt;

    List *fields = fields_of(check);
    const char *stored_format =
        list_length(fields) >= key_field ? field_text(relid, fields, format_field) : "";
    const bool reserves_ids = pg::same(stored_format, format);
    if (pg::same(stored_format, "1"))
        fields = list_insert_nth(fields, ids_reserved_field, nullptr);
    else if (!reserves_ids || list_length(fields) == key_field)
        refuse_unreadable(relid);

    Layout layout;
    layout.id = field_text(relid, fields, id_field);
    layout.zone = pg_tzset(field_text(relid, fields, zone_field));
    if (!layout.zone)
        refuse_unreadable(relid);
    if (const char *end = field_text(relid, fields, valid_to_current_field); *end)
        layout.valid_to_current = end;
    if (const char *time = reserves_ids ? field_text(relid, fields, ids_reserved_field) : ""; *time)
        layout.ids_reserved_until = pg_strtoint64(time);
    for (size_t i = 0; i < all_meta.size(); i++)
        layout.meta.names[i] = field_text(relid, fields, meta_field + i);
    for (int i = key_field; i < list_length(fields); i++)
        layout.key.push(key_part_sql(relid, static_cast<Node *>(list_nth(fields, i))));
    return layout;
}

ObjectAddress layout_holder(Oid relid) {
    if (Oid constraint = get_relation_constraint_oid(relid, constraint_name, true))
        return {ConstraintRelationId, constraint, 0};
    return {RelationRelationId, find_index(relid).oid, 0};
}

bool has_inherited_layout(Oid relid) {
    return is_partitioned(relid) && has_constraint(relid);
}

void write_layout(Oid relid, const Layout &layout) {
    auto constant = [](const char *text) {
        return psprintf("%s::pg_catalog.text", quote_literal_cstr(text));
    };
    pg::Strings fields{
        constant(format), constant(layout.id), constant(pg_get_timezone_name(layout.zone)),
        constant(layout.valid_to_current ? layout.valid_to_current : ""),
        constant(layout.ids_reserved_until ? psprintf(INT64_FORMAT, *layout.ids_reserved_until) : "")};
    // Until tombstones are turned on, their column is only a name.
    for (const char *name : layout.meta.names)
        fields.push(get_attnum(relid, name) > 0 ? quote_identifier(name) : constant(name));
    fields.append(layout.key);

    // Citus takes ADD CONSTRAINT only as a statement of its own.
    if (has_constraint(relid))
        pg::run(psprintf("ALTER TABLE %s DROP CONSTRAINT %s", pg::relation_sql(relid), constraint_name));
    if (Oid index = find_index(relid).oid; OidIsValid(index))
        pg::run(psprintf("DROP INDEX %s", pg::relation_sql(index)));
    const bool indexed = is_partitioned(relid);
    const char *name = indexed ? ChooseRelationName(get_rel_name(relid), nullptr, constraint_name,
                                                    get_rel_namespace(relid), false)
                               : constraint_name;
    pg::run(pg::fill(
        indexed ? "CREATE INDEX {name} ON {table} ({start}) WHERE false AND ROW({fields}) IS NULL"
                : "ALTER TABLE {table} ADD CONSTRAINT {name} CHECK (true OR ROW({fields}) IS NULL) NOT VALID",
        {{"table", pg::relation_sql(relid)},
         {"name", quote_identifier(name)},
         {"start", quote_identifier(layout.meta[Meta::valid_from])},
         {"fields", pg::join(fields)}}));
}

const char *new_layout_id() {
    return DatumGetCString(DirectFunctionCall1(uuid_out, DirectFunctionCall1(gen_random_uuid, 0)));
}

void refuse_other_layout(const char *table, const char *option, const char *stored) {
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("%s differs from the layout of %s", option, table), errdetail("The table has %s.", stored),
            errhint("Leave %s out to keep it, or change the layout with scd2_alter().", option));
}

} // namespace scd2::table
