// The finder for logs. Here the source's events wait in the table of fingerprints, and remembered ones cancel
// them, so a small batch costs little however long the log has been.
#include "snapshot/find/finder.h"
#include "snapshot/find/fingerprint_table.h"
#include "snapshot/find/row_ids.h"
#include "snapshot/late/event_names.h"

namespace scd2::snapshot {
namespace {

Fingerprint print_of(const runlog::Entry &event) {
    return {XXH3_64bits_withSeed(event.body.data(), event.body.size(),
                                 runlog::UndoRecord::mark(event.key, event.time)),
            {event.key, static_cast<uint64>(event.time)},
            0};
}

} // namespace

bool find_new_events(const Search &search) {
    const Plan &plan = search.plan;
    SourceRows &source = search.source;
    Candidates &candidates = search.candidates;
    pg::Progress &progress = search.progress;
    if (!plan.rules.is_log())
        return false;
    EventNames name_of(plan);
    table::KeyReader key_of(plan.key());
    const pg::Values order_by = pg::Values::allocate(plan.source.order_by.size());
    FingerprintTable events(progress);
    Time earliest = infinity;

    progress.begin("reading the source");
    source.scan([&](exec::Row &row) {
        progress.count_row();
        candidates.impact.source_rows++;
        if (search.recent.applies() && !search.recent.recency().is_recent_row(row)) {
            candidates.discarded++;
            return;
        }
        const std::optional<Time> time = source.event_time(row);
        if (!time || !plan.has_events)
            return candidates.add(source, row);
        for (int i = 0; const Selected &entry : plan.source.order_by)
            order_by.set(i++, row[entry.position]);
        Fingerprint print = print_of(name_of(key_of(row), *time, order_by));
        print.flags = Fingerprint::matters_if_absent;
        print.set_row_id(source.rows().keep());
        events.add_open(print);
        earliest = std::min(earliest, *time);
    });
    events.seal();

    progress.begin("recalling events");
    if (candidates.impact.source_rows > candidates.discarded + candidates.source_rows.size())
        runlog::each_event(plan.history(), earliest, [&](const runlog::Entry &event) {
            progress.count_row();
            if (events.spilled())
                events.defer(print_of(event));
            else
                events.offer(print_of(event));
        });
    RowIds unknown;
    candidates.discarded +=
        events.finish({[](exec::RowId) {}, [&](exec::RowId row, bool) { unknown.add(row, false); }});
    unknown.visit_all(progress, [&](exec::RowId row, bool) { candidates.add(source, source.fetch(row)); });
    return true;
}

} // namespace scd2::snapshot
