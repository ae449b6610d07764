#include "runlog/sequels.h"

#include "runlog/access.h"
#include "runlog/undo_record.h"

namespace scd2::runlog {

SequelsWanted SequelsWanted::of(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    const pg::Result found = run_as_owner(plan, R"(
        SELECT EXISTS (SELECT FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'edits'),
               EXISTS (SELECT FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'survivors' AND latest = $2))",
                                          {history.layout.id, int64{rules::infinity}});
    return {DatumGetBool(found.value(0, 0).value_or(0)), DatumGetBool(found.value(0, 1).value_or(0))};
}

Sequels::Sequels(const table::History &history, int64 run_id, const pg::Columns &columns) {
    each_kept_entry(history, "overwrites", run_id + 1, columns,
                    [&](int64, const Entry &entry, const pg::Vec<int> &positions) {
                        overwrites_.push({entry.key, &positions});
                    });
    std::ranges::sort(overwrites_, {}, &Overwrite::id);
    each_kept_entry(history, "survivors", run_id + 1, {},
                    [&](int64 run, const Entry &entry, const pg::Vec<int> &) {
                        boundaries_.push({entry.key, run, entry.time, entry.flag});
                    });
    std::ranges::sort(boundaries_, {}, &Boundary::key);
}

pg::Vec<int> Sequels::overwritten_columns(NullableDatum id) const {
    pg::Vec<int> columns;
    if (id.isnull || overwrites_.empty())
        return columns;
    const uint64 hash = UndoRecord::hash_id(pg::view_of(id.value));
    for (const Overwrite &each : pg::equal_span(overwrites_, hash, &Overwrite::id))
        for (int column : *each.columns)
            if (column >= 0)
                columns.push_once(column);
    return columns;
}

// The key's last edit may have removed any boundary that was added before it.
Timestamp Sequels::survivor(std::span<const uint64> key_hashes) const {
    pg::Vec<Boundary> known;
    int64 last_edit = 0;
    for (uint64 hash : key_hashes)
        for (const Boundary &each : pg::equal_span(boundaries_, hash, &Boundary::key))
            if (known.push(each).flag == left_by_edit)
                last_edit = std::max(last_edit, each.run_id);
    Timestamp first = rules::infinity;
    for (const Boundary &each : known)
        if (each.run_id >= last_edit)
            first = std::min(first, each.time);
    return first;
}

} // namespace scd2::runlog
