// A function's arguments, by position. SQL's NULL means that an argument was not given.
#pragma once

#include "pg/server.h"

namespace scd2::pg {

class Arguments {
public:
    explicit Arguments(FunctionCallInfo call) : call_(call) {}

    std::optional<Datum> value(int position) const {
        return call_->args[position].isnull ? std::nullopt : std::optional(call_->args[position].value);
    }
    // For text and the types that are stored like it.
    const char *text(int position) const {
        return call_->args[position].isnull ? nullptr : string_of(call_->args[position].value);
    }

private:
    FunctionCallInfo call_;
};

} // namespace scd2::pg
