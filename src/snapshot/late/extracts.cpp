#include "snapshot/late/extracts.h"

#include "pg/transaction.h"
#include "snapshot/run.h"
#include "store/budget.h"
#include "table/cluster.h"

namespace scd2::snapshot {
namespace {

// The rows of the extracts that are neither loaded nor pruned, each after its instant.
exec::Sorter read_new_rows(const Source &source, const table::History &history,
                           const runlog::Memory &memory) {
    const pg::Vec<TimestampTz> loaded =
        memory.logged_at ? runlog::observations(history) : pg::Vec<TimestampTz>();
    const TimestampTz pruned_until =
        memory.pruned_until ? history.scale.to_instant(*memory.pruned_until) : DT_NOBEGIN;
    const pg::TimeScale instants{TIMESTAMPTZOID, history.layout.zone};
    const Selected &time = *source.extracted_at;
    const pg::Select query(source.query_sql());
    pg::Columns columns{{"extracted_at", INT8OID}};
    columns.append(pg::columns_of(query.columns()));
    exec::Sorter rows(columns, 1, maintenance_work_mem / 2);
    query.stream([&](TupleTableSlot *row) {
        slot_getallattrs(row);
        if (row->tts_isnull[time.position])
            ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                    errmsg("%s is NULL in a source row", time.column.name),
                    errhint("Give each row its extract's time, or leave such rows out with a WHERE clause."));
        const TimestampTz instant =
            instants.from(row->tts_values[time.position], time.column.type, time.column.name);
        if (instant < pruned_until || std::ranges::binary_search(loaded, instant))
            return;
        pg::set(rows.blank(), 0, pg::nullable(instant));
        pg::Values(rows.blank()).from(1).assign(row, columns.size() - 1);
        rows.add(rows.blank());
    });
    return rows;
}

} // namespace

std::optional<int64> load_extracts(const pg::NamedArguments &arguments, runlog::Run &total) {
    const Options options = read_options(arguments);
    const Oid relid = lock_target(options);
    const Source source = open_source(options);
    table::History history = OidIsValid(relid) ? table::History::describe(relid, options.layout)
                                               : table::History::planned("", options.layout);
    const runlog::Memory memory = history.adopted ? runlog::recall(history, true) : runlog::Memory();
    std::optional<exec::Sorter> rows;
    pg::with_new_snapshot([&] {
        table::cluster().with_callers_settings(history, source.relations, NIL,
                                               [&] { rows = read_new_rows(source, history, memory); });
    });

    std::optional<int64> run_id;
    const pg::Columns columns = pg::columns_of(pg::Select(source.query_sql()).columns());
    auto run_extract = [&](TimestampTz instant) {
        exec::Spool extract(columns, store::inserts_kilobytes());
        for (; rows->current() && DatumGetInt64(rows->current()->tts_values[0]) == instant; rows->advance()) {
            CHECK_FOR_INTERRUPTS();
            pg::Values(extract.blank()).assign(pg::Values(rows->current()).from(1), columns.size());
            extract.add(extract.blank());
        }
        Run run(arguments.with("as_of", pg::TimeScale{TIMESTAMPTZOID, nullptr}.text(instant))
                    .with("one_extract", "true"));
        run.extract = &extract;
        pg::with_new_snapshot([&] { run_id = run.finish(GetCurrentTimestamp()); });
        total.run_at = run.record.run_at;
        total.created |= run.record.created;
        total.counts += run.record.counts;
    };
    for (rows->start(); rows->current();)
        pg::with_spi([&] { run_extract(DatumGetInt64(rows->current()->tts_values[0])); });
    rows->end();
    return run_id;
}

} // namespace scd2::snapshot
