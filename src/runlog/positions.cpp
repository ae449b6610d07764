#include "runlog/positions.h"

#include "runlog/access.h"

extern "C" {
#include "access/xact.h"
}

namespace scd2::runlog {

StoredPositions read_positions(const char *slot) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result row =
        run_as_owner(plan, "SELECT positions, xmin FROM {schema}.capture_positions WHERE slot = $1", {slot});
    if (row.count == 0)
        return {};
    return {DatumGetByteaP(row.value(0, 0).value_or(0)),
            !TransactionIdIsCurrentTransactionId(DatumGetTransactionId(row.value(0, 1).value_or(0)))};
}

void store_positions(const char *slot, const bytea *packed) {
    static SPIPlanPtr storing = nullptr;
    static SPIPlanPtr forgetting = nullptr;
    if (packed)
        run_as_owner(storing, R"(
            INSERT INTO {schema}.capture_positions VALUES ($1, $2) ON CONFLICT (slot) DO UPDATE SET positions = $2)",
                     {slot, {BYTEAOID, PointerGetDatum(packed)}});
    else
        run_as_owner(forgetting, "DELETE FROM {schema}.capture_positions WHERE slot = $1", {slot});
}

pg::Vec<Capturer> capturers_of(Oid history) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result rows = run_as_owner(plan, R"(
        SELECT o.oid, d.job FROM {schema}.job_tables t
        JOIN pg_roles o ON o.oid = t.owner::oid
        JOIN {schema}.job_definitions d ON d.id = t.definition AND d.owner::oid = o.oid
        WHERE t.history::oid = $1 AND d.publication IS NOT NULL
          AND has_any_column_privilege(o.oid, $1, 'INSERT'))",
                                         {history});
    pg::Vec<Capturer> capturers;
    for (int64 row = 0; row < rows.count; row++)
        capturers.push({DatumGetObjectId(rows.value(row, 0).value_or(0)), rows.text(row, 1)});
    return capturers;
}

bool was_captured(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result last = run_as_owner(plan, R"(
        SELECT arguments ? 'publication' FROM {schema}.scd2_run_log
        WHERE table_id = $1::uuid AND action = 'snapshot' ORDER BY run_id DESC LIMIT 1)",
                                         {history.layout.id});
    return last.count > 0 && DatumGetBool(last.value(0, 0).value_or(0));
}

} // namespace scd2::runlog
