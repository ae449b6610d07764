// Raising errors in other words than the server's.
#pragma once

#include "pg/memory.h"

namespace scd2::pg {

// Runs `body`. If that fails, `reword` may edit the error before it goes on. An error is never swallowed,
// so no subtransaction is needed; for the same reason `reword` must not touch the database.
inline void rewording(Callback<void()> body, Callback<void(ErrorData &)> reword) {
    MemoryContext context = CurrentMemoryContext;
    PG_TRY();
    { body(); }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        ErrorData *error = CopyErrorData();
        FlushErrorState();
        reword(*error);
        ReThrowError(error);
    }
    PG_END_TRY();
}

// Gives the error a new code, message and hint. Its own message becomes the detail, unless it has one.
inline void restate(ErrorData &error, int sqlstate, const char *message, const char *hint) {
    if (!error.detail)
        error.detail = error.message;
    error.sqlerrcode = sqlstate;
    error.message = pstrdup(message);
    error.hint = pstrdup(hint);
    error.cursorpos = 0;
}

inline bool is_data_error(const ErrorData &error) {
    return ERRCODE_TO_CATEGORY(error.sqlerrcode) == ERRCODE_DATA_EXCEPTION;
}

} // namespace scd2::pg
