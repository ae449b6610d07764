
#include "citus/catalog.h"
#include "citus/placement.h"
#include "citus/statements.h"
#include "pg/settings.h"

extern "C" {
#include "storage/lock.h"
}

namespace scd2::citus {

void check_cluster() {
    pg::Result state{};
    pg::with_fixed_settings([&] {
        state = pg::run(R"(
            SELECT (SELECT groupid = 0 FROM pg_dist_local_group),
                   EXISTS (SELECT FROM pg_dist_object o JOIN pg_extension e ON e.oid = o.objid
                           WHERE o.classid = 'pg_extension'::regclass AND e.extname = 'scd2'))");
    });
    if (!DatumGetBool(state.value(0, 0).value_or(0)))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("a distributed history table cannot be written from a worker"),
                errdetail("Runs take turns, and are logged, on the coordinator."),
                errhint("Connect to the coordinator."));
    if (!DatumGetBool(state.value(0, 1).value_or(0)))
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("extension \"scd2\" is not on the workers"), errdetail("It was created before Citus was."),
            errhint("Install its files on every node, then run CREATE EXTENSION IF NOT EXISTS scd2 here."));
}

// The run log would already count such a transaction, while its versions are still invisible.
void check_ready_to_write(Oid relid) {
    if (!distribution_of(relid))
        return;
    check_cluster();
    check_snapshot_covers_shards(relid);
    auto ask_shards = [&] {
        const char *shards =
            pg::run("SELECT array_agg(shardid) FROM pg_dist_shard WHERE logicalrelid = $1", {relid})
                .text(0, 0);
        // Each shard evaluates the condition once, and then reads nothing.
        pg::run(pg::fill("SELECT count(*) FROM {table} WHERE {refuse}({name}, {shards})",
                         {{"table", pg::relation_sql(relid)},
                          {"refuse", function_sql("scd2_refuse_in_doubt")},
                          {"name", quote_literal_cstr(pg::relation_sql(relid))},
                          {"shards", quote_literal_cstr(shards ? shards : "{}")}}));
    };
    pg::with_fixed_settings([&] { with_retry_after_moves(ask_shards); });
}

// Runs on a worker. A prepared transaction keeps its locks.
SQL_FUNCTION(scd2_refuse_in_doubt) {
    pg::Strings shards = pg::strings_of(PG_GETARG_DATUM(1));
    const LockData *locks = GetLockStatusData();
    for (const LockInstanceData &lock : std::span(locks->locks, locks->nelements)) {
        if (lock.pid != 0 || lock.locktag.locktag_type != LOCKTAG_RELATION ||
            lock.locktag.locktag_field1 != MyDatabaseId || lock.holdMask < LOCKBIT_ON(RowExclusiveLock))
            continue;
        if (pg::contains(shards, psprintf(UINT64_FORMAT, shard_id_of(lock.locktag.locktag_field2))))
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("an earlier write to %s is not yet committed or rolled back on every worker",
                           pg::string_of(PG_GETARG_DATUM(0))),
                    errhint("Retry once Citus has recovered it, which recover_prepared_transactions() does "
                            "at once."));
    }
    PG_RETURN_BOOL(false);
}

} // namespace scd2::citus
