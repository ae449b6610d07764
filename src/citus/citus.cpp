#include "citus/citus.h"

#include "citus/callers_text.h"
#include "citus/catalog.h"
#include "citus/origin.h"
#include "citus/placement.h"
#include "citus/planner.h"
#include "citus/statements.h"
#include "table/cluster.h"

extern "C" {
#include "utils/guc.h"
}

namespace scd2::citus {
namespace {

using table::History;

class Citus : public table::Cluster {
public:
    std::optional<table::Distribution> distribution_of(Oid relid) const override {
        return citus::distribution_of(relid);
    }
    // alter_distributed_table() does.
    bool replaces_tables() const override { return true; }
    void check_ready_to_write(Oid relid) const override { citus::check_ready_to_write(relid); }

    void check_key(const History &history, const table::Key &key) const override {
        const char *column = history.distribution ? history.distribution->column : nullptr;
        if (!column || key.plain_columns().contains(pg::find_column(key.columns, column)))
            return;
        pg::Vec<int> choices = key.plain_columns();
        const char *table = quote_literal_cstr(history.sql);
        ereport(
            ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("%s is distributed on column \"%s\", which is not a part of its key", history.sql, column),
            errdetail("A key's versions could lie in different shards, where no index keeps them apart."),
            errhint("Add the column to the key, or do: SELECT %s;",
                    choices.empty() ? psprintf("undistribute_table(%s)", table)
                                    : psprintf("alter_distributed_table(%s, distribution_column => %s)",
                                               table, quote_literal_cstr(key.columns[choices[0]].name))));
    }

    void place_new_table(Oid relid, const table::Key &key, const char *query) const override {
        if (get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
            return;
        join_distributed_schema(relid);
        if (distribution_of(relid))
            return check_cluster();
        if (!query)
            return;
        pg::Vec<Origin> origins = origins_of(query);
        for (int column : key.plain_columns())
            if (is_sharded_on(origins[column])) {
                check_cluster();
                return with_retry_after_moves(
                    [&] { distribute(relid, key.columns[column].name, origins[column].relid); });
            }
    }

    void portably(const History &history, Body body) const override {
        if (!history.distribution)
            return body();
        with_retry_after_moves([&] { with_portable_constants(body); });
        check_snapshot_covers_shards(history.relid);
    }

    void with_fixed_settings(const History &history, Body body) const override {
        if (!history.distribution)
            return pg::with_fixed_settings(body);
        citus::with_fixed_settings(body);
        check_snapshot_covers_shards(history.relid);
    }

    void with_callers_settings(const History &history, const List *source, const List *scope,
                               Body body) const override {
        with_callers_functions([&] {
            if (any_in_shards(source))
                with_shared_settings([&] { with_portable_constants(body); });
            else if (history.distribution || any_in_shards(scope))
                with_shared_settings(body);
            else
                in_database_encoding(body);
        });
        // The planner hook has checked the caller's queries, but a shard may have moved since.
        check_snapshot_covers_shards(history.relid);
    }

    void locally(Body body) const override {
        const int level = NewGUCNestLevel();
        set_config_option("citus.enable_ddl_propagation", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
                          true, 0, false);
        body();
        AtEOXact_GUC(true, level);
    }

    const char *callers_sql(const char *query) const override { return with_callers_text(query); }
    const char *portable_result_sql() const override { return citus::portable_result_sql(); }
    // Shards on different workers may have the same tableoid.
    const char *partition_sql(const History &history) const override {
        return history.distribution ? psprintf("%s(t.tableoid)", function_sql("scd2_shard_id"))
                                    : "t.tableoid";
    }
    bool can_plan(const History &history, const pg::Select &query) const override {
        return !history.distribution || citus::can_plan(query);
    }
    bool sees_inlined_lookup() const override { return is_inlining_early(); }

    void stream_over(const History &history, exec::Spool &rows, const char *name, const char *query,
                     pg::RowHandler handler) const override {
        if (!history.distribution)
            return Cluster::stream_over(history, rows, name, query, handler);
        citus::stream_over(rows, name, query, handler);
    }
};

} // namespace

void install() {
    static const Citus citus;
    table::find_cluster = []() -> const table::Cluster * { return is_installed() ? &citus : nullptr; };
    store::shard_backend = write_to_shards;
    snapshot::finders[1] = {"pushdown", find_on_workers, load_on_workers};
    install_planner_hook();
}

} // namespace scd2::citus
