#include "table/key.h"

#include "pg/compat.h"
#include "pg/settings.h"
#include "table/immutable_concat.h"

extern "C" {
#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/toast_internals.h"
#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "mb/pg_wchar.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/ruleutils.h"
}

namespace scd2::table {
namespace {

bool is_builtin(Oid object) {
    return object < FirstGenbkiObjectId;
}

bool is_immutable_builtin(Oid function) {
    return is_builtin(function) && func_volatile(function) == PROVOLATILE_IMMUTABLE;
}

// These are not immutable only because the text of some types depends on settings.
bool converts_to_text(Oid function) {
    constexpr std::array<Oid, 6> functions{F_ANYTEXTCAT,
                                           F_TEXTANYCAT,
                                           F_CONCAT,
                                           F_CONCAT_WS,
                                           F_ARRAY_TO_STRING_ANYARRAY_TEXT,
                                           F_ARRAY_TO_STRING_ANYARRAY_TEXT_TEXT};
    return std::ranges::find(functions, function) != functions.end();
}

// Other roles evaluate a key, so it must not run code that the table's owner could have written.
struct Inspection {
    FixedText fixed_text;

    bool accepts_as_text(Node *argument) {
        Oid cast = InvalidOid;
        fixed_text.include(exprType(argument));
        find_coercion_pathway(TEXTOID, exprType(argument), COERCION_EXPLICIT, &cast);
        return is_builtin(cast);
    }

    bool accepts_call(Oid function, List *arguments) {
        if (!converts_to_text(function))
            return is_immutable_builtin(function);
        ListCell *cell;
        foreach (cell, arguments)
            if (!accepts_as_text(static_cast<Node *>(lfirst(cell))))
                return false;
        return true;
    }

    bool accepts_conversion(CoerceViaIO *conversion) {
        Oid input;
        Oid parameter;
        getTypeInputInfo(conversion->resulttype, &input, &parameter);
        fixed_text.include(exprType(reinterpret_cast<Node *>(conversion->arg)));
        return is_immutable_builtin(input);
    }

    bool accepts(Node *node) {
        switch (nodeTag(node)) {
        case T_FuncExpr:
            return accepts_call(castNode(FuncExpr, node)->funcid, castNode(FuncExpr, node)->args);
        case T_OpExpr:
        case T_DistinctExpr:
        case T_NullIfExpr: {
            auto *operation = reinterpret_cast<OpExpr *>(node);
            return accepts_call(get_opcode(operation->opno), operation->args);
        }
        case T_ScalarArrayOpExpr:
            return is_immutable_builtin(get_opcode(castNode(ScalarArrayOpExpr, node)->opno));
        case T_CoerceViaIO:
            return accepts_conversion(castNode(CoerceViaIO, node));
        case T_ArrayCoerceExpr:
        case T_ArrayExpr:
        case T_BoolExpr:
        case T_BooleanTest:
        case T_CaseExpr:
        case T_CaseTestExpr:
        case T_CoalesceExpr:
        case T_CollateExpr:
        case T_Const:
        case T_FieldSelect:
        case T_List:
        case T_MinMaxExpr:
        case T_NamedArgExpr:
        case T_NullTest:
        case T_RelabelType:
        case T_SubscriptingRef:
        case T_Var:
            return true;
        default:
            return false;
        }
    }

    static bool finds_fault(Node *node, void *self) {
        return node && (!static_cast<Inspection *>(self)->accepts(node) ||
                        pg::walk_expression(node, finds_fault, self));
    }
};

Node *node_of(const pg::Expression &expression) {
    return reinterpret_cast<Node *>(expression.tree);
}

void add_part(Key &key, pg::Expression expression, const char *text) {
    const char *name = expression.column() >= 0 ? key.columns[expression.column()].name : pg::trim(text);
    if (expression.columns_used().empty())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("key part %s uses no column", name),
                errhint("Name the columns that identify a row, without single quotes around them."));

    TypeCacheEntry *type =
        lookup_type_cache(getBaseType(expression.type()), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
    if (!OidIsValid(type->eq_opr))
        ereport(
            ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
            errmsg("key part %s is of type %s, which has no equality", name, format_type_be(type->type_id)),
            errhint("Convert it in an expression, for example to text."));
    // A few types, such as xid, can be compared but neither sorted nor indexed. Their text can.
    if (!OidIsValid(type->lt_opr))
        expression.tree = pg::cast(expression.tree, TEXTOID);

    Inspection inspection{key.fixed_text};
    if (Inspection::finds_fault(node_of(expression), &inspection))
        ereport(
            ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid key: %s", name),
            errdetail("A key may use only built-in immutable functions, text conversion and concatenation."),
            errhint("Compute it as a column of the source query, and name that column."));
    key.fixed_text = inspection.fixed_text;
    Expr *indexed = expression.column() >= 0 ? expression.tree : with_immutable_concat(expression.tree);
    key.indexable &= key.fixed_text.needs_nothing() &&
                     !contain_mutable_functions(reinterpret_cast<Node *>(expression_planner(indexed)));

    for (const KeyPart &part : key.parts)
        if (equal(part.expression.tree, expression.tree))
            return;
    if (key.size() == max_key_parts)
        ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
                errmsg("a key can have at most %d parts", max_key_parts),
                errhint("Combine some of them in one expression."));
    key.parts.push({expression,
                    {name, expression.type(), -1, exprCollation(node_of(expression))},
                    get_typlen(expression.type()),
                    indexed});
}

// As an index would store the value.
size_t compressed_size(const KeyPart &part, Datum value) {
    auto *bytes = reinterpret_cast<varlena *>(DatumGetPointer(value));
    if (VARATT_IS_EXTERNAL(bytes))
        bytes = detoast_external_attr(bytes);
    if (!VARATT_IS_EXTENDED(bytes) && VARSIZE(bytes) > TOAST_INDEX_TARGET &&
        get_typstorage(part.value.type) != TYPSTORAGE_PLAIN)
        if (Datum compressed = toast_compress_datum(PointerGetDatum(bytes), InvalidCompressionMethod))
            return VARSIZE(DatumGetPointer(compressed));
    return VARSIZE_ANY(bytes);
}

} // namespace

void FixedText::include(Oid type) {
    type = getBaseType(type);
    if (OidIsValid(get_element_type(type)))
        return include(get_element_type(type));
    if (type_is_range(type))
        return include(get_range_subtype(type));

    char category;
    bool preferred;
    get_type_category_preferred(type, &category, &preferred);
    switch (type) {
    case DATEOID:
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
    case INTERVALOID:
    case FLOAT4OID:
    case FLOAT8OID:
    case BYTEAOID:
        need_ = std::max(need_, Need::fixed_output);
        break;
    case BOOLOID:
    case CHAROID:
    case CIDOID:
    case CIDROID:
    case INETOID:
    case INT2OID:
    case INT4OID:
    case INT8OID:
    case JSONBOID:
    case MACADDROID:
    case NUMERICOID:
    case OIDOID:
    case TIMEOID:
    case UNKNOWNOID:
    case UUIDOID:
    case XIDOID:
        break;
    default:
        if (category != TYPCATEGORY_STRING && category != TYPCATEGORY_ENUM)
            need_ = Need::fixed_settings;
    }
}

void FixedText::operator()(pg::Callback<void()> body) const {
    if (need_ == Need::nothing)
        body();
    else if (need_ == Need::fixed_output)
        pg::with_fixed_output(body);
    else
        pg::with_fixed_settings(body);
}

Key Key::parse(const char *list, const pg::Columns &columns, const char *alias) {
    Key key;
    key.columns = columns;
    for (const char *entry : pg::parse_list(list, columns, "key"))
        pg::with_fixed_output(
            [&] { add_part(key, pg::parse_expression(entry, columns, alias, "key"), entry); });
    if (key.parts.empty())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("key is empty"),
                errhint("Name the columns that identify a row, such as key => 'id'."));
    return key;
}

Key Key::of(const Layout &layout, const pg::Columns &columns) {
    Key key;
    key.columns = columns;
    for (const char *sql : layout.key) {
        // Most parts are columns, which need no parser.
        const pg::Column *column = std::ranges::find_if(columns, [&](const pg::Column &candidate) {
            return pg::same(quote_identifier(candidate.name), sql);
        });
        if (column != columns.end())
            add_part(key, pg::column_expression(columns, column - columns.begin()), sql);
        else
            pg::with_fixed_settings(
                [&] { add_part(key, pg::parse_sql(sql, columns, "t", "the table's key"), sql); });
    }
    return key;
}

Key Key::resolve(const Layout &layout, const char *list, const pg::Columns &columns, const char *alias,
                 const char *table, const pg::Columns &stored_columns) {
    if (layout.key.empty() && !list)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("the key of %s is not known yet", table),
                errhint("Name the columns that identify a row, such as key => 'id'."));
    const pg::Columns &stored = stored_columns.empty() ? columns : stored_columns;
    if (!list)
        return of(layout, stored);
    Key given = parse(list, columns, alias);
    if (!layout.key.empty() && !given.same_as(of(layout, stored)))
        refuse_other_layout(table, "key", psprintf("the key %s", pg::join(layout.key)));
    given.columns = stored;
    return given;
}

pg::Columns Key::values() const {
    return parts.map([](const KeyPart &part) { return part.value; });
}

pg::Vec<int> Key::columns_used() const {
    pg::Vec<int> used;
    for (const KeyPart &part : parts)
        for (int position : part.expression.columns_used())
            used.push_once(position);
    return used;
}

pg::Vec<int> Key::plain_columns() const {
    pg::Vec<int> plain;
    for (const KeyPart &part : parts)
        if (part.expression.column() >= 0)
            plain.push(part.expression.column());
    return plain;
}

bool Key::same_as(const Key &other) const {
    // Widening a column leaves casts around the stored key's constants.
    return std::ranges::equal(parts, other.parts, [](const KeyPart &a, const KeyPart &b) {
        return equal(eval_const_expressions(nullptr, node_of(a.expression)),
                     eval_const_expressions(nullptr, node_of(b.expression)));
    });
}

bool Key::is_respelled() const {
    return indexable && std::ranges::any_of(
                            parts, [](const KeyPart &part) { return part.indexed != part.expression.tree; });
}

Key Key::as_written() const {
    Key key = *this;
    key.indexable &= !is_respelled();
    return key;
}

pg::Vec<Node *> Key::trees(Oid relid) const {
    AttrMap *attributes = make_attrmap(columns.size());
    for (int position : columns_used())
        attributes->attnums[position] = get_attnum(relid, columns[position].name);
    return parts.map([&](const KeyPart &part) {
        bool whole_row;
        return map_variable_attnos(reinterpret_cast<Node *>(indexable ? part.indexed : part.expression.tree),
                                   1, 0, attributes, InvalidOid, &whole_row);
    });
}

pg::Strings Key::sql(Oid relid, const char *alias) const {
    List *context = deparse_context_for(alias ? alias : "t", relid);
    return trees(relid).map([&](Node *tree) {
        const char *text = nullptr;
        pg::with_fixed_output([&] { text = deparse_expression(tree, context, alias != nullptr, false); });
        return IsA(tree, Var) ? text : psprintf("(%s)", text);
    });
}

void Key::for_definition(pg::Callback<void()> body) const {
    if (std::ranges::all_of(parts, [](const KeyPart &part) { return part.expression.column() >= 0; }))
        body();
    else
        pg::with_fixed_settings(body);
}

const char *Key::equal_sql(int part, const char *left, const char *right) const {
    Oid type = parts[part].value.type;
    StringInfoData out;
    initStringInfo(&out);
    generate_operator_clause(&out, left, type, lookup_type_cache(getBaseType(type), TYPECACHE_EQ_OPR)->eq_opr,
                             right, type);
    return out.data;
}

void Key::check_size(pg::Values key) const {
    auto total = [&](auto size_of) {
        size_t bytes = 0;
        for (int i = 0; i < size(); i++)
            if (!key.nulls[i])
                bytes += parts[i].length > 0 ? parts[i].length : size_of(parts[i], key.datums[i]);
        return bytes;
    };
    // The table may have no index. If it has, that refuses the key.
    if (indexable && !is_respelled() &&
        total([](const KeyPart &, Datum value) { return toast_raw_datum_size(value); }) > max_key_bytes &&
        total(compressed_size) > max_key_bytes)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("key %s is too long", describe(key)),
                errdetail("It takes %zu bytes after compression, and the limit is %zu.",
                          total(compressed_size), max_key_bytes),
                errhint("Use a hash of it as the key, such as md5(url)."));
}

const char *Key::describe(pg::Values key) const {
    constexpr int longest = 200;
    pg::Strings texts;
    for (int i = 0; i < size(); i++) {
        const char *text =
            key.nulls[i] ? "NULL"
                         : OidOutputFunctionCall(pg::output_function(parts[i].value.type), key.datums[i]);
        int length = pg_mbcliplen(text, strlen(text), longest);
        texts.push(psprintf("%.*s%s", length, text, text[length] ? "..." : ""));
    }
    return psprintf("(%s)=(%s)", pg::join(pg::names_of(values())), pg::join(texts));
}

pg::Columns Key::sortable() const {
    return values().map([](pg::Column part) {
        bool is_text = part.type == TEXTOID || part.type == VARCHAROID || part.type == BPCHAROID;
        if (is_text && (!OidIsValid(part.collation) || get_collation_isdeterministic(part.collation)))
            part.collation = C_COLLATION_OID;
        return part;
    });
}

pg::Columns Key::inputs(const pg::Columns &first) const {
    pg::Columns all;
    all.append(first);
    for (int column : columns_used())
        if (pg::find_column(first, columns[column].name) < 0)
            all.push(columns[column]);
    return all;
}

} // namespace scd2::table
