#include "pg/text.h"

extern "C" {
#include "catalog/pg_collation.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/ruleutils.h"
}

namespace scd2::pg {

const char *fill(const char *statement, std::initializer_list<Hole> holes) {
    StringInfoData out;
    initStringInfo(&out);
    while (const char *open = strchr(statement, '{')) {
        std::string_view name(open + 1, strcspn(open + 1, "}"));
        const Hole *hole = std::ranges::find(holes, name, &Hole::name);
        if (hole == holes.end())
            elog(ERROR, "no value for the hole at \"%.30s\"", open);
        appendBinaryStringInfo(&out, statement, open - statement);
        appendStringInfoString(&out, hole->sql);
        statement = name.end() + 1;
    }
    appendStringInfoString(&out, statement);
    return out.data;
}

const char *join(const Strings &strings, const char *separator) {
    StringInfoData out;
    initStringInfo(&out);
    for (int i = 0; i < strings.size(); i++)
        appendStringInfo(&out, "%s%s", i > 0 ? separator : "", strings[i]);
    return out.data;
}

const char *trim(std::string_view text) {
    while (!text.empty() && scanner_isspace(text.front()))
        text.remove_prefix(1);
    while (!text.empty() && scanner_isspace(text.back()))
        text.remove_suffix(1);
    return pnstrdup(text.data(), text.size());
}

bool contains(const Strings &strings, const char *wanted) {
    return std::ranges::any_of(strings, [&](const char *string) { return same(string, wanted); });
}

const char *column_sql(const char *alias, const char *name) {
    return quote_qualified_identifier(alias, name);
}

const char *relation_sql(Oid relid) {
    const char *name = get_rel_name(relid);
    if (!name)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", relid));
    return quote_qualified_identifier(get_namespace_name_or_temp(get_rel_namespace(relid)), name);
}

const char *type_sql(Oid type, int32 typmod) {
    return format_type_extended(type, typmod, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

Oid output_function(Oid type) {
    Oid function;
    bool varlena;
    getTypeOutputInfo(type, &function, &varlena);
    return function;
}

const char *collate_sql(Oid collation) {
    if (!OidIsValid(collation) || collation == DEFAULT_COLLATION_OID)
        return "";
    return psprintf(" COLLATE %s", generate_collation_name(collation));
}

Datum text_array(const Strings &strings) {
    Vec<Datum> items = strings.map([](const char *string) { return CStringGetTextDatum(string); });
    return PointerGetDatum(construct_array(items.begin(), items.size(), TEXTOID, -1, false, TYPALIGN_INT));
}

Strings strings_of(Datum array) {
    Datum *items;
    bool *nulls;
    int count;
    deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &items, &nulls, &count);
    Strings strings;
    for (int i = 0; i < count; i++)
        strings.push(nulls[i] ? nullptr : string_of(items[i]));
    return strings;
}

} // namespace scd2::pg
