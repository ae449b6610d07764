// A call's arguments as a plain value, which can be logged, stored and used again.
#pragma once

#include "pg/server.h"

extern "C" {
#include "utils/jsonb.h"
}

namespace scd2::pg {

// An object from each given argument's name to its text, which means the same in every session.
struct NamedArguments {
    Jsonb *json;

    // SQL's NULL means that an argument was not given.
    static NamedArguments of(FunctionCallInfo call);

    // A copy with this argument replaced, or without it if the text is null.
    NamedArguments with(const char *name, const char *text) const;

    const char *text(const char *name) const;
    std::optional<Datum> value(const char *name, Oid type) const;
    bool flag(const char *name) const { return DatumGetBool(value(name, BOOLOID).value_or(0)); }
    // Raises 22023 if it was not given.
    const char *required(const char *name) const;
};

} // namespace scd2::pg
