// scd2_snapshot().
#include "pg/transaction.h"
#include "snapshot/late/extracts.h"
#include "snapshot/run.h"
#include "table/extension.h"

SQL_FUNCTION(scd2_snapshot) {
    using namespace scd2;
    table::Extension::current();
    runlog::Run run;
    std::optional<int64> run_id;
    // Only the run's numbers outlive the connection.
    pg::with_spi([&] {
        const auto arguments = pg::NamedArguments::of(fcinfo);
        if (arguments.text("extracted_at")) {
            run_id = snapshot::load_extracts(arguments, run);
            return;
        }
        snapshot::Run taken(arguments);
        pg::with_new_snapshot([&] { run_id = taken.finish(GetCurrentTimestamp()); });
        run = taken.record;
    });

    auto *duration = pg::make<Interval>();
    duration->time = GetCurrentTimestamp() - run.started_at;
    const runlog::Counts &counts = run.counts;
    std::array values{
        Int64GetDatum(run_id.value_or(0)), TimestampTzGetDatum(run.run_at), BoolGetDatum(run.created),
        Int64GetDatum(counts.inserted),    Int64GetDatum(counts.updated),   Int64GetDatum(counts.deleted),
        Int64GetDatum(counts.overwritten), Int64GetDatum(counts.unchanged), Int64GetDatum(counts.stale),
        IntervalPGetDatum(duration),       Int64GetDatum(counts.late)};
    std::array<bool, values.size()> nulls{!run_id};
    TupleDesc columns;
    get_call_result_type(fcinfo, nullptr, &columns);
    PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values.data(), nulls.data())));
}
