// Carrying on after an error.
#pragma once

#include "pg/transaction.h"

namespace scd2::pg {

// Runs `body` in a subtransaction. If that fails, it is rolled back and its error is returned. A cancellation
// is passed on.
inline const ErrorData *attempt(Callback<void()> body) {
    MemoryContext context = CurrentMemoryContext;
    const ErrorData *volatile error = nullptr;
    PG_TRY();
    { in_subtransaction(body); }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        if (geterrcode() == ERRCODE_QUERY_CANCELED)
            PG_RE_THROW();
        error = CopyErrorData();
        FlushErrorState();
    }
    PG_END_TRY();
    return error;
}

} // namespace scd2::pg
