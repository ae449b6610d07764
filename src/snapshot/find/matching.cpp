#include "snapshot/find/finder.h"

#include "snapshot/find/fingerprint_scan.h"
#include "snapshot/find/row_ids.h"

namespace scd2::snapshot {
namespace {

// Fingerprints the open versions, cancels them against the source's rows, and passes on what is left.
class Matching {
public:
    // With `recent`, rows that the previous run saw are matched by their keys, and no others cancel.
    Matching(const Search &search, const RecentRows *recent)
        : rules_(search.plan.rules), recent_(recent), candidates_(search.candidates),
          progress_(search.progress),
          scan_(search.plan, recent ? std::optional(recent->recency()) : std::nullopt), prints_(progress_) {}

    // Returns false, having changed nothing, if too many versions are recent.
    bool add_open_versions(OpenVersions &open) {
        progress_.begin("reading open versions");
        int64 recent_count = 0;
        int64 open_count = 0;
        Impact impact;
        candidates_.note_workers(scan_.versions(open, [&](const Fingerprint &print) {
            progress_.count_row();
            prints_.add_open(print);
            open_count++;
            impact.live += print.has(Fingerprint::live);
            impact.live_in_scope += print.has(Fingerprint::in_scope);
            recent_count += print.has(Fingerprint::recent);
            return true;
        }));
        prints_.seal();
        if (recent_ && recent_count > recent_->most_recent()) {
            prints_.finish({[](exec::RowId) {}, [](exec::RowId, bool) {}});
            rows_.end();
            return false;
        }
        candidates_.open_count = open_count;
        candidates_.impact = impact;
        return true;
    }

    void offer_source_rows(SourceRows &source) {
        progress_.begin("reading the source");
        // Returns whether the row is dealt with.
        auto offer = [&](const Fingerprint &print) {
            progress_.count_row();
            candidates_.impact.source_rows++;
            if (!prints_.spilled())
                return prints_.offer(print);
            prints_.defer(print);
            return true;
        };
        if (source.lie_ready())
            return candidates_.note_workers(scan_.rows(source, [&](const Fingerprint &print) {
                if (!offer(print))
                    rows_.add(print.row_id(), false);
                return true;
            }));
        // If another row of its key turns up, a cancelled row is needed after all. Where any such row is an
        // error, the version that it matched can stand in for it, and nothing has to be spooled.
        const bool keeps =
            prints_.spilled() || source.rows().heap() || rules_.on_duplicate == OnDuplicate::latest;
        source.scan([&](exec::Row &row) {
            Fingerprint print = scan_.of_row(source, row);
            if (keeps)
                print.keep(source.rows().keep());
            if (!offer(print))
                candidates_.add(source, row);
        });
    }

    void pass_on_leftovers(SourceRows &source, OpenVersions &open) {
        progress_.begin("collecting changed rows");
        RowIds versions;
        candidates_.discarded =
            prints_.finish({[&](exec::RowId row_id) { rows_.add(row_id, false); },
                            [&](exec::RowId row_id, bool row_lost) { versions.add(row_id, row_lost); }});
        rows_.visit_all(progress_,
                        [&](exec::RowId row_id, bool) { candidates_.add(source, source.fetch(row_id)); });
        versions.visit_all(progress_, [&](exec::RowId row_id, bool row_lost) {
            exec::Row &row = open.rows.fetch(row_id);
            candidates_.add(open, row, row_id);
            if (row_lost)
                candidates_.add_row_equal_to(open, row);
        });
    }

private:
    const Rules rules_;
    const RecentRows *recent_;
    Candidates &candidates_;
    pg::Progress &progress_;
    FingerprintScan scan_;
    FingerprintTable prints_;
    RowIds rows_; // of the source, to pass on
};

bool match(const Search &search, const RecentRows *recent) {
    Matching matching(search, recent);
    if (!matching.add_open_versions(search.open))
        return false;
    matching.offer_source_rows(search.source);
    matching.pass_on_leftovers(search.source, search.open);
    return true;
}

} // namespace

bool find_recent_rows(const Search &search) {
    const RecentRows::Finding finding = search.recent.survey();
    search.candidates.note_workers(search.recent.workers());
    if (finding != RecentRows::Finding::none_changed)
        return finding == RecentRows::Finding::some_changed && match(search, &search.recent);
    Candidates &candidates = search.candidates;
    candidates.discarded = candidates.impact.source_rows = search.recent.previous().source_count;
    candidates.open_count = search.recent.previous().open_count;
    return true;
}

bool find_by_fingerprints(const Search &search) {
    return match(search, nullptr);
}

} // namespace scd2::snapshot
