#include "lookup/key_argument.h"

#include "pg/errors.h"

extern "C" {
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
}

namespace scd2::lookup {
namespace {

using Values = pg::Vec<pg::Parameter>;

Values elements_of(Datum value) {
    ArrayType *array = DatumGetArrayTypeP(value);
    ArrayIterator iterator = array_create_iterator(array, 0, nullptr);
    Values elements;
    for (NullableDatum element; array_iterate(iterator, &element.value, &element.isnull);)
        elements.push({ARR_ELEMTYPE(array), element.value, element.isnull});
    return elements;
}

Values fields_of(Datum value) {
    HeapTupleHeader row = DatumGetHeapTupleHeader(value);
    TupleDesc descriptor =
        lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
    Values fields;
    for (int i = 0; i < descriptor->natts; i++) {
        if (TupleDescAttr(descriptor, i)->attisdropped)
            continue;
        bool null;
        Datum field = GetAttributeByNum(row, i + 1, &null);
        fields.push({TupleDescAttr(descriptor, i)->atttypid, field, null});
    }
    return fields;
}

pg::Parameter json_value(const JsonbValue *item, Oid wanted) {
    if (item->type == jbvNull)
        return static_cast<const char *>(nullptr);
    if (item->type == jbvString && wanted != JSONBOID)
        return pnstrdup(item->val.string.val, item->val.string.len);
    return {JSONBOID, JsonbPGetDatum(JsonbValueToJsonb(const_cast<JsonbValue *>(item)))};
}

// An object's members are matched with the parts by name.
Values members_of(Jsonb *json, const table::Key &key) {
    Values members;
    for (uint32 i = 0; i < JB_ROOT_COUNT(json); i++) {
        const pg::Column &part = key.parts[std::min<uint32>(i, key.size() - 1)].value;
        const JsonbValue *item =
            JB_ROOT_IS_OBJECT(json)
                ? getKeyJsonValueFromContainer(&json->root, part.name, strlen(part.name), nullptr)
                : getIthJsonbValueFromContainer(&json->root, i);
        if (!item)
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("key has no member \"%s\"", part.name),
                    errhint("Give a member for each of: %s.", pg::join(pg::names_of(key.values()))));
        members.push(json_value(item, part.type));
    }
    return members;
}

// The text is an array's literal or JSON. Both can start with a brace, but only JSON has a colon after a
// quoted first entry.
Values split_text(const table::Key &key, const char *text) {
    const char *first = pg::trim(text + 1);
    const char *quote = first[0] == '"' ? strchr(first + 1, '"') : nullptr;
    bool is_json = text[0] == '[' || (quote && pg::trim(quote + 1)[0] == ':');
    Datum value = 0;
    pg::rewording(
        [&] { value = OidInputFunctionCall(is_json ? F_JSONB_IN : F_ARRAY_IN, pstrdup(text), TEXTOID, -1); },
        [&](ErrorData &error) {
            if (pg::is_data_error(error))
                error.hint = psprintf("Give the key as ARRAY[%s].", pg::join(pg::names_of(key.values())));
        });
    return is_json ? members_of(DatumGetJsonbP(value), key) : elements_of(value);
}

Values split(const table::Key &key, Datum value, Oid type) {
    // A key whose one part is itself an array, a row or jsonb takes such a value whole.
    Oid whole = key.size() == 1 ? getBaseType(key.parts[0].value.type) : InvalidOid;
    if (type == whole)
        return {{type, value}};
    type = getBaseType(type);
    if (type_is_array(type) && !type_is_array(whole))
        return elements_of(value);
    if (type_is_rowtype(type) && !type_is_rowtype(whole))
        return fields_of(value);
    if (type == JSONBOID)
        return members_of(DatumGetJsonbP(value), key);
    // For a key that is one string or the like, brackets could be part of the value, so the text is not
    // split.
    auto takes_lists = [&] {
        return key.size() > 1 || TypeCategory(whole) == TYPCATEGORY_NUMERIC ||
               TypeCategory(whole) == TYPCATEGORY_DATETIME;
    };
    if (type == TEXTOID || type == VARCHAROID || type == JSONOID)
        if (const char *list = pg::trim(pg::string_of(value));
            (list[0] == '{' || list[0] == '[') && takes_lists())
            return split_text(key, list);
    return {{type, value}};
}

// A number that the key's type cannot hold finds no row, and is not an error.
bool is_out_of_range(const pg::Parameter &given, Oid wanted) {
    if (given.null || (given.type != INT4OID && given.type != INT8OID))
        return false;
    int64 number = given.type == INT4OID ? DatumGetInt32(given.value) : DatumGetInt64(given.value);
    return (wanted == INT2OID && !std::in_range<int16>(number)) ||
           (wanted == INT4OID && !std::in_range<int32>(number));
}

const char *text_of(const pg::Parameter &given, pg_tz *zone) {
    Oid output;
    bool varlena;
    getTypeOutputInfo(given.type, &output, &varlena);
    // The padding of char(n) is not part of its value.
    Datum value = given.type == BPCHAROID ? DirectFunctionCall1(rtrim1, given.value) : given.value;
    const char *text = nullptr;
    pg::with_fixed_output([&] { text = OidOutputFunctionCall(output, value); }, zone);
    return text;
}

bool is_integer(Oid type) {
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

// Going through text converts between any two types and, unlike a cast, does not round 1.4 to the key 1.
pg::Parameter converted(const Table &target, const pg::Parameter &given, const pg::Column &part) {
    Oid type = getBaseType(part.type);
    if (given.null || given.type == type)
        return {type, given.value, given.null};
    // The range has been checked, and a Datum holds all three types alike.
    if (is_integer(type) && (given.type == INT4OID || given.type == INT8OID))
        return {type, Int64GetDatum(given.type == INT4OID ? DatumGetInt32(given.value)
                                                          : DatumGetInt64(given.value))};
    // An instant's day or time of day is that in the table's zone. As a string, it is the same in every
    // table.
    pg_tz *zone = target.scale().zone;
    // 1.0 is the key 1.
    const char *text =
        text_of(given.type == NUMERICOID && TypeCategory(type) == TYPCATEGORY_NUMERIC
                    ? pg::Parameter(NUMERICOID, DirectFunctionCall1(numeric_trim_scale, given.value))
                    : given,
                TypeCategory(type) == TYPCATEGORY_STRING ? nullptr : zone);
    if (type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID) {
        const pg::TimeScale scale{type == DATEOID ? TIMESTAMPOID : type, zone};
        const Datum time = TimestampGetDatum(scale.parse(text, "key"));
        return {type, type == DATEOID ? DirectFunctionCall1(timestamp_date, time) : time};
    }

    Oid input;
    Oid element;
    getTypeInputInfo(type, &input, &element);
    Datum value = 0;
    auto read = [&] { value = OidInputFunctionCall(input, pstrdup(text), element, -1); };
    pg::rewording([&] { pg::with_fixed_output(read, zone); },
                  [&](ErrorData &error) {
                      if (pg::is_data_error(error) && !error.hint)
                          error.hint =
                              psprintf("The key of %s is (%s), and this value is for %s.", target.history.sql,
                                       pg::join(pg::names_of(target.key().values())), part.name);
                  });
    return {type, value};
}

} // namespace

std::optional<Values> read_key(const Table &target, Datum value, Oid type) {
    const table::Key &key = target.key();
    Values values = split(key, value, type);
    if (values.size() != key.size()) {
        const char *parts = pg::join(pg::names_of(key.values()));
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg_plural("the key of %s has %d part, not %d", "the key of %s has %d parts, not %d",
                              key.size(), target.history.sql, key.size(), values.size()),
                key.size() == 1
                    ? errhint("Give one value, for %s.", parts)
                    : errhint("Give the values as ARRAY[%s], or as ROW(%s) if their types differ.", parts,
                              parts));
    }
    for (int i = 0; i < key.size(); i++) {
        if (is_out_of_range(values[i], key.parts[i].value.type))
            return std::nullopt;
        values[i] = converted(target, values[i], key.parts[i].value);
    }
    return values;
}

} // namespace scd2::lookup
