// The finder for a few rows against a large table. It needs no version but those of the source's keys, and
// those that their absence could delete.
#include "snapshot/find/finder.h"

#include "snapshot/find/discard.h"
#include "store/budget.h"
#include "store/key_list.h"

extern "C" {
#include "utils/rls.h"
}

namespace scd2::snapshot {
namespace {

// Beyond this many source rows, fingerprints are cheaper. A probe costs as much as hashing some 70 versions,
// and a page of the index has a few hundred.
int64 most_rows(const Plan &plan) {
    constexpr int64 entries_per_page = 256;
    int64 keys = 0;
    for (const table::OpenIndex &index : plan.target.open_indexes)
        keys += store::page_count(index.index) * entries_per_page;
    return assume_large_tables ? large_table_keys : keys < large_table_keys ? 0 : keys / 64;
}

bool suits(const Plan &plan) {
    // Probes run under fixed settings, which could change what a policy means.
    return !plan.rules.is_log() && (plan.delete_scope_sql || Discard(plan).absent_versions) &&
           !plan.target.key_may_drift && !plan.history().distribution && !plan.target.open_indexes.empty() &&
           check_enable_rls(plan.history().relid, InvalidOid, true) != RLS_ENABLED;
}

// The number of live keys, or else a number that is too large for any guard or warning to mind these rows.
int64 count_enough_live_keys(const Plan &plan, int64 source_rows) {
    const double enough =
        plan.least_guarded_ratio > 0 ? (source_rows + 1) / plan.least_guarded_ratio + 2 : 1e18;
    const table::History &history = plan.history();
    int64 count = 0;
    pg::with_fixed_settings([&] {
        store::prefer_index_scans();
        pg::Select(psprintf("SELECT count(*) FROM (SELECT FROM %s WHERE %s AND NOT %s LIMIT %.0f) AS live",
                            history.sql, history.is_open_sql(), history.is_tombstone_sql(),
                            std::min(enough, 1e18)))
            .stream([&](TupleTableSlot *row) {
                slot_getallattrs(row);
                count = DatumGetInt64(row->tts_values[0]);
            });
    });
    return count;
}

// Passes on the open versions in the delete scope, and lists the source's other keys.
void add_versions_in_scope(const Search &search, store::KeyList &others) {
    Candidates &candidates = search.candidates;
    store::VersionSort found(search.plan.key().sortable(), {}, store::list_kilobytes());
    if (const std::optional<pg::Select> &query = search.open.in_scope)
        query->stream([&](TupleTableSlot *slot) {
            search.progress.count_row();
            const store::Version version = search.open.reader.read(slot, true);
            candidates.open_versions.add(version, true);
            candidates.impact.live_in_scope += !version.tombstone;
            found.add(version);
        });
    found.start();
    candidates.each_key([&](pg::Values key) {
        if (!found.skip_to(key))
            others.add(key);
    });
    found.end();
}

} // namespace

bool find_by_probes(const Search &search) {
    const Plan &plan = search.plan;
    const int64 most = suits(plan) ? most_rows(plan) : 0;
    if (most == 0)
        return false;
    search.progress.begin("reading the source");
    if (!search.source.rows().are_at_most(most))
        return false;

    Candidates &candidates = search.candidates;
    search.source.scan([&](exec::Row &row) {
        search.progress.count_row();
        candidates.add(search.source, row);
    });
    Impact &impact = candidates.impact;
    impact.source_rows = candidates.source_rows.size();

    search.progress.begin("reading open versions");
    store::KeyList keys(plan.history(), plan.key());
    add_versions_in_scope(search, keys);
    keys.read({.table = evolved_table_sql(plan), .columns = plan.columns, .versions = store::KeyList::open},
              [&](const store::Version &version) {
                  search.progress.count_row();
                  candidates.open_versions.add(version, !plan.delete_scope_sql);
              });

    impact.live = count_enough_live_keys(plan, impact.source_rows);
    if (!plan.delete_scope_sql)
        impact.live_in_scope = impact.live;
    candidates.has_open_count = false;
    return true;
}

} // namespace scd2::snapshot
