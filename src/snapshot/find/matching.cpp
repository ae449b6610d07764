#include "snapshot/find/finder.h"

#include "snapshot/find/discard.h"
#include "snapshot/find/fingerprint.h"
#include "snapshot/find/row_ids.h"

namespace scd2::snapshot {
namespace {

// Fingerprints the open versions, cancels them against the source's rows, and passes on what is left.
class Matching {
public:
    // With `recent`, rows that the previous run saw are matched by their keys, and no others cancel.
    Matching(const Search &search, const RecentRows *recent)
        : rules_(search.plan.rules), discard_(search.plan), recent_(recent), candidates_(search.candidates),
          progress_(search.progress), compares_time_(!recent && discard_.updated_at == Discard::same),
          fingerprint_(search.plan, recent ? search.plan.key().columns_used() : discard_.identical),
          prints_(progress_) {}

    // Returns false, having changed nothing, if too many versions are recent.
    bool add_open_versions(OpenVersions &open) {
        progress_.begin("reading open versions");
        int64 recent_count = 0;
        int64 open_count = 0;
        Impact impact;
        open.scan([&](exec::Row &row) {
            progress_.count_row();
            bool live = !open.reader.is_tombstone(row);
            bool in_scope = live && open.in_delete_scope(row);
            bool is_recent = recent_ && recent_->is_recent_version(row);
            Fingerprint print = fingerprint_(row, compares_time_ ? open.updated_at(row) : 0);
            print.flags |= (!live || is_recent ? Fingerprint::doubtful : 0) |
                           (in_scope && !discard_.absent_versions ? Fingerprint::matters_if_absent : 0);
            print.set_row_id(open.rows.keep());
            prints_.add_open(print);
            open_count++;
            impact.live += live;
            impact.live_in_scope += in_scope;
            recent_count += is_recent;
        });
        prints_.seal();
        if (recent_ && recent_count > recent_->most_recent()) {
            prints_.finish({[](exec::RowId) {}, [](exec::RowId, bool) {}});
            return false;
        }
        candidates_.open_count = open_count;
        candidates_.impact = impact;
        return true;
    }

    void offer_source_rows(SourceRows &source) {
        progress_.begin("reading the source");
        // If another row of its key turns up, a cancelled row is needed after all. Where any such row is an
        // error, the version that it matched can stand in for it, and nothing has to be spooled.
        const bool keeps =
            prints_.spilled() || source.rows().heap() || rules_.on_duplicate == OnDuplicate::latest;
        source.scan([&](exec::Row &row) {
            progress_.count_row();
            candidates_.impact.source_rows++;
            Fingerprint print = print_of(source, row);
            if (keeps) {
                print.set_row_id(source.rows().keep());
                print.flags |= Fingerprint::kept;
            }
            if (prints_.spilled())
                prints_.defer(print);
            else if (!prints_.offer(print))
                candidates_.add(source, row);
        });
    }

    void pass_on_leftovers(SourceRows &source, OpenVersions &open) {
        progress_.begin("collecting changed rows");
        RowIds rows;
        RowIds versions;
        candidates_.discarded =
            prints_.finish({[&](exec::RowId row_id) { rows.add(row_id, false); },
                            [&](exec::RowId row_id, bool row_lost) { versions.add(row_id, row_lost); }});
        rows.visit_all(progress_,
                       [&](exec::RowId row_id, bool) { candidates_.add(source, source.fetch(row_id)); });
        versions.visit_all(progress_, [&](exec::RowId row_id, bool row_lost) {
            exec::Row &row = open.rows.fetch(row_id);
            candidates_.add(open, row, row_id);
            if (row_lost)
                candidates_.add_row_equal_to(open, row);
        });
    }

private:
    pg_attribute_always_inline Fingerprint print_of(const SourceRows &source, exec::Row &row) {
        bool doubtful = source.is_deletion(row);
        std::optional<Time> updated_at;
        if (recent_)
            doubtful |= recent_->is_recent_row(row);
        else {
            source.first_valid_from(row);
            updated_at = source.updated_at(row);
            doubtful |= !updated_at && discard_.updated_at != Discard::any;
        }
        Fingerprint print = fingerprint_(row, compares_time_ ? updated_at.value_or(0) : 0);
        print.flags |= doubtful ? Fingerprint::doubtful : 0;
        return print;
    }

    const Rules rules_;
    const Discard discard_;
    const RecentRows *recent_;
    Candidates &candidates_;
    pg::Progress &progress_;
    const bool compares_time_;
    Fingerprinter fingerprint_;
    FingerprintTable prints_;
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
