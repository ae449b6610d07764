// The rows of a set-returning function that makes them all at once.
#pragma once

#include "pg/columns.h"

namespace scd2::pg {

// Make it before connecting to SPI.
class ResultRows {
public:
    explicit ResultRows(FunctionCallInfo call) : set_(reinterpret_cast<ReturnSetInfo *>(call->resultinfo)) {
        InitMaterializedSRF(call, 0);
        row_ = make_virtual_slot(set_->setDesc);
    }

    void add(std::initializer_list<NullableDatum> values) {
        int column = 0;
        for (NullableDatum value : values)
            set(row_, column++, value);
        tuplestore_puttupleslot(set_->setResult, row_);
    }

private:
    ReturnSetInfo *set_;
    TupleTableSlot *row_;
};

} // namespace scd2::pg
