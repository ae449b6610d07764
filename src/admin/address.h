// How one stored version is told from all others, its exact copies included. Only this file knows.
#pragma once

#include "citus/statements.h"
#include "table/history.h"

#include <tuple>

namespace scd2::admin {

// It holds for as long as the snapshot that read it is active, and the row is not changed.
struct Address {
    Oid partition; // or shard
    ItemPointerData row;

    static pg::Columns columns(const char *prefix) {
        return {{psprintf("%s_partition", prefix), OIDOID}, {psprintf("%s_row", prefix), TIDOID}};
    }
    static constexpr int width = 2;

    // The select list that yields those columns.
    static const char *select_sql(const table::History &history, const char *alias) {
        return psprintf("%s, %s.ctid", partition_sql(history, alias), alias);
    }

    // The condition that the row `alias` is the one that `holder` has the columns of.
    static const char *match_sql(const table::History &history, const char *alias, const char *holder,
                                 const char *prefix) {
        return pg::fill(
            "{partition} OPERATOR(pg_catalog.=) {e}.{prefix}_partition "
            "AND {t}.ctid OPERATOR(pg_catalog.=) {e}.{prefix}_row",
            {{"partition", partition_sql(history, alias)}, {"t", alias}, {"e", holder}, {"prefix", prefix}});
    }

    static Address in(const TupleTableSlot *slot, int first) {
        return {DatumGetObjectId(slot->tts_values[first]),
                *reinterpret_cast<ItemPointer>(DatumGetPointer(slot->tts_values[first + 1]))};
    }

    void put(TupleTableSlot *slot, int first) const {
        pg::set(slot, first, pg::present(ObjectIdGetDatum(partition)));
        pg::set(slot, first + 1, pg::present(PointerGetDatum(&row)));
    }

    // Higher for rows that are stored later.
    auto position() const {
        return std::tuple(partition, ItemPointerGetBlockNumberNoCheck(&row), row.ip_posid);
    }

private:
    // Shards on different workers may have the same tableoid.
    static const char *partition_sql(const table::History &history, const char *alias) {
        return history.distribution ? psprintf("%s(%s.tableoid)", citus::function_sql("scd2_shard_id"), alias)
                                    : psprintf("%s.tableoid", alias);
    }
};

} // namespace scd2::admin
