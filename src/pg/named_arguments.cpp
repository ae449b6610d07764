#include "pg/named_arguments.h"

#include "pg/settings.h"
#include "pg/text.h"

extern "C" {
#include "utils/syscache.h"
}

namespace scd2::pg {

NamedArguments NamedArguments::of(FunctionCallInfo call) {
    Oid *types;
    char **names;
    char *modes;
    HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->flinfo->fn_oid));
    get_func_arg_info(function, &types, &names, &modes);
    ReleaseSysCache(function);

    JsonbParseState *state = nullptr;
    auto push = [&](JsonbIteratorToken token, char *text) {
        JsonbValue value{};
        value.type = jbvString;
        value.val.string = {static_cast<int>(strlen(text)), text};
        pushJsonbValue(&state, token, &value);
    };
    pushJsonbValue(&state, WJB_BEGIN_OBJECT, nullptr);
    for (int i = 0; i < call->nargs; i++) {
        if (call->args[i].isnull)
            continue;
        push(WJB_KEY, names[i]);
        with_fixed_output(
            [&] { push(WJB_VALUE, OidOutputFunctionCall(output_function(types[i]), call->args[i].value)); });
    }
    return {JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, nullptr))};
}

NamedArguments NamedArguments::with(const char *name, const char *text) const {
    const Datum object = JsonbPGetDatum(json);
    if (!text)
        return {DatumGetJsonbP(DirectFunctionCall2(jsonb_delete, object, CStringGetTextDatum(name)))};
    const Datum member = DirectFunctionCall1(jsonb_object, text_array({name, text}));
    return {DatumGetJsonbP(DirectFunctionCall2(jsonb_concat, object, member))};
}

const char *NamedArguments::text(const char *name) const {
    JsonbValue found;
    if (!getKeyJsonValueFromContainer(&json->root, name, strlen(name), &found) || found.type != jbvString)
        return nullptr;
    return pnstrdup(found.val.string.val, found.val.string.len);
}

std::optional<Datum> NamedArguments::value(const char *name, Oid type) const {
    const char *given = text(name);
    if (!given)
        return std::nullopt;
    Oid input;
    Oid parameter;
    getTypeInputInfo(type, &input, &parameter);
    Datum result = 0;
    with_fixed_output(
        [&] { result = OidInputFunctionCall(input, const_cast<char *>(given), parameter, -1); });
    return result;
}

const char *NamedArguments::required(const char *name) const {
    const char *given = text(name);
    if (!given)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be NULL", name));
    return given;
}

} // namespace scd2::pg
