// Making jsonb, with the values that to_jsonb() would give.
#pragma once

#include "pg/evaluate.h"

extern "C" {
#include "utils/jsonb.h"
}

namespace scd2::pg {

// Converts one column of a deformed row.
class ToJson {
public:
    ToJson(const Columns &columns, int position);
    JsonbValue operator()(TupleTableSlot *row) const;

private:
    int position_;
    Oid type_;
    Evaluator to_jsonb_;
};

class JsonObject {
public:
    JsonObject() { pushJsonbValue(&state_, WJB_BEGIN_OBJECT, nullptr); }

    void add(const char *name, JsonbValue value);
    // Members that are added between these two go into a nested object.
    void open(const char *name);
    void close() { pushJsonbValue(&state_, WJB_END_OBJECT, nullptr); }

    Datum finish() {
        return JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&state_, WJB_END_OBJECT, nullptr)));
    }

private:
    void add_name(const char *name);

    JsonbParseState *state_ = nullptr;
};

} // namespace scd2::pg
