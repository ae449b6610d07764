#include "pg/json.h"

#include "pg/parse.h"

extern "C" {
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
}

namespace scd2::pg {

ToJson::ToJson(const Columns &columns, int position) : position_(position), type_(columns[position].type) {
    List *argument = list_make1(column_expression(columns, position).tree);
    to_jsonb_ = Evaluator(
        &makeFuncExpr(F_TO_JSONB, JSONBOID, argument, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL)->xpr);
}

JsonbValue ToJson::operator()(TupleTableSlot *row) const {
    JsonbValue json{jbvNull, {}};
    NullableDatum cell = get(row, position_);
    if (cell.isnull)
        return json;
    // Most keys are integers, which to_jsonb() would print and read back.
    if (type_ == INT4OID || type_ == INT8OID) {
        json.type = jbvNumeric;
        json.val.numeric =
            int64_to_numeric(type_ == INT4OID ? DatumGetInt32(cell.value) : DatumGetInt64(cell.value));
    } else if (Jsonb *whole = DatumGetJsonbP(to_jsonb_(row).value); !JsonbExtractScalar(&whole->root, &json))
        JsonbToJsonbValue(whole, &json);
    return json;
}

void JsonObject::add(const char *name, JsonbValue value) {
    add_name(name);
    pushJsonbValue(&state_, WJB_VALUE, &value);
}

void JsonObject::open(const char *name) {
    add_name(name);
    pushJsonbValue(&state_, WJB_BEGIN_OBJECT, nullptr);
}

void JsonObject::add_name(const char *name) {
    JsonbValue text{jbvString, {}};
    text.val.string = {static_cast<int>(strlen(name)), const_cast<char *>(name)};
    pushJsonbValue(&state_, WJB_KEY, &text);
}

} // namespace scd2::pg
