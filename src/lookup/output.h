// The rows that a set-returning function returns. They go to disk beyond work_mem.
#pragma once

#include "pg/columns.h"

namespace scd2::lookup {

class Output {
public:
    explicit Output(FunctionCallInfo call) : result_(castNode(ReturnSetInfo, call->resultinfo)) {
        InitMaterializedSRF(call, 0);
    }

    // Values beyond the function's columns are ignored.
    template <class... Values>
    void add(Values... row) const {
        std::array values{row.value...};
        std::array nulls{row.isnull...};
        tuplestore_putvalues(result_->setResult, result_->setDesc, values.data(), nulls.data());
    }

private:
    ReturnSetInfo *result_;
};

} // namespace scd2::lookup
