#include "citus/placement.h"

#include "citus/catalog.h"
#include "pg/errors.h"

extern "C" {
#include "access/xact.h"
#include "utils/snapmgr.h"
}

namespace scd2::citus {
namespace {

constexpr const char *retry_hint = "Retry the transaction.";

// Citus gives its own errors no code. The last is a worker's, about a table in Citus's own statement.
bool is_about_moving_shard(const ErrorData &error) {
    if (error.sqlerrcode == ERRCODE_INTERNAL_ERROR)
        return strstr(error.message, "could not find valid entry for shard") ||
               strstr(error.message, "could not acquire the lock required to colocate");
    const char *suffix = strrchr(error.message, '_');
    return error.sqlerrcode == ERRCODE_UNDEFINED_TABLE && error.context &&
           std::string_view(error.context).starts_with("while executing command on") && suffix &&
           strtou64(suffix + 1, nullptr, 10) > 0;
}

} // namespace

void check_snapshot_covers_shards(Oid relid) {
    if (!IsolationUsesXactSnapshot() || !is_installed())
        return;
    for (TransactionId writer : placement_writers(relid))
        if (!TransactionIdIsCurrentTransactionId(writer) &&
            XidInMVCCSnapshot(writer, GetTransactionSnapshot()))
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("a shard of %s was created, moved or split after this transaction began",
                           pg::relation_sql(relid)),
                    errhint("%s", retry_hint));
}

void with_retry_after_moves(pg::Callback<void()> body) {
    pg::rewording(body, [](ErrorData &error) {
        if (is_about_moving_shard(error))
            pg::restate(error, ERRCODE_T_R_SERIALIZATION_FAILURE,
                        "a shard was moved or split during the call", retry_hint);
    });
}

} // namespace scd2::citus
