#include "snapshot/find.h"

#include "snapshot/budget.h"
#include "snapshot/fingerprint.h"
#include "snapshot/pushdown.h"

namespace scd2::snapshot {
namespace {

// Addresses, gathered in any order and visited in ascending order, each with a flag.
class Addresses {
public:
    Addresses() : sorter_({{"address", INT8OID}}, 1, list_kilobytes()) {}

    void add(pg::Address address, bool flag) {
        pg::set(sorter_.blank(), 0, pg::nullable(address << 1 | flag));
        sorter_.add(sorter_.blank());
    }

    void visit_all(pg::Progress &progress, pg::Callback<void(pg::Address, bool)> visit) {
        pg::Scratch scratch;
        for (sorter_.start(); TupleTableSlot *row = sorter_.current(); sorter_.advance()) {
            progress.count_row();
            uint64 entry = DatumGetInt64(row->tts_values[0]);
            scratch.use([&] { visit(entry >> 1, entry & 1); });
        }
        sorter_.end();
    }

private:
    pg::Sorter sorter_;
};

// Marks the open versions, cancels them against the source's rows, and passes on what is left.
class Matching {
public:
    // With `recent`, rows that the previous run saw are matched by their keys, and no others cancel.
    Matching(const Definition &definition, const RecentRows *recent, Candidates &candidates,
             pg::Progress &progress)
        : rules_(definition.rules), recent_(recent), candidates_(candidates), progress_(progress),
          compares_time_(!recent && rules_.strategy == Strategy::timestamp && !rules_.is_log()),
          fingerprint_(definition, recent || rules_.is_log()), marks_(progress) {}

    // Returns false, having changed nothing, if too many versions are recent.
    bool mark_open_versions(OpenSide &open) {
        progress_.begin("reading open versions");
        int64 recent_count = 0;
        int64 open_count = 0;
        Impact impact;
        open.scan([&](pg::Row &row) {
            progress_.count_row();
            bool live = !open.is_tombstone(row);
            bool in_scope = live && open.in_delete_scope(row);
            bool is_recent = recent_ && recent_->is_recent_version(row);
            Mark mark = fingerprint_(row, compares_time_ ? open.updated_at(row) : 0);
            if (rules_.is_log()) {
                std::optional<Time> until = delivered_until(rules_, open.version(row));
                mark.content[1] = until.value_or(0);
                mark.flags |= until ? Mark::watermark : Mark::doubtful;
            } else
                mark.flags |= (!live || is_recent ? Mark::doubtful : 0) |
                              (in_scope && rules_.deletes_missing_keys() ? Mark::matters_if_absent : 0);
            mark.set_address(open.rows().keep());
            marks_.add_open(mark);
            open_count++;
            impact.live += live;
            impact.live_in_scope += in_scope;
            recent_count += is_recent;
        });
        marks_.seal();
        if (recent_ && recent_count > recent_->most_recent()) {
            marks_.finish({[](pg::Address) {}, [](pg::Address, bool) {}});
            return false;
        }
        candidates_.open_count = open_count;
        candidates_.impact = impact;
        return true;
    }

    void offer_source_rows(SourceSide &source) {
        progress_.begin("reading the source");
        // If a rival turns up, a cancelled row is needed after all. Where any rival is an error, the
        // version that it matched can stand in for it, and nothing has to be spooled. Nor does a log's
        // delivered event have rivals.
        const bool keeps =
            marks_.spilled() || source.rows().heap() || rules_.on_duplicate == OnDuplicate::latest;
        source.scan([&](pg::Row &row) {
            progress_.count_row();
            candidates_.impact.source_rows++;
            Mark mark = mark_of(source, row);
            if (keeps) {
                mark.set_address(source.rows().keep());
                mark.flags |= Mark::kept;
            }
            if (marks_.spilled())
                marks_.defer(mark);
            else if (!marks_.offer(mark))
                candidates_.add(source, row);
        });
    }

    void pass_on_leftovers(SourceSide &source, OpenSide &open) {
        progress_.begin("collecting changed rows");
        Addresses rows;
        Addresses versions;
        candidates_.discarded =
            marks_.finish({[&](pg::Address address) { rows.add(address, false); },
                           [&](pg::Address address, bool twin) { versions.add(address, twin); }});
        rows.visit_all(progress_,
                       [&](pg::Address address, bool) { candidates_.add(source, source.fetch(address)); });
        versions.visit_all(progress_, [&](pg::Address address, bool lost_twin) {
            pg::Row &row = open.rows().fetch(address);
            candidates_.add(open, row, address);
            if (lost_twin)
                candidates_.add_twin_of(open, row);
        });
    }

private:
    pg_attribute_always_inline Mark mark_of(const SourceSide &source, pg::Row &row) {
        bool doubtful = !rules_.is_log() && source.is_deletion(row);
        std::optional<Time> updated_at;
        if (recent_)
            doubtful |= recent_->is_recent_row(row);
        else {
            // Times are read for every row, so that a bad one is refused whether or not the row changed.
            source.first_valid_from(row);
            updated_at = source.updated_at(row);
            doubtful |= !updated_at && rules_.needs_updated_at();
        }
        Mark mark = fingerprint_(row, compares_time_ ? updated_at.value_or(0) : 0);
        if (rules_.is_log())
            mark.content[1] = updated_at.value_or(0);
        mark.flags |= doubtful ? Mark::doubtful : 0;
        return mark;
    }

    const Rules rules_;
    const RecentRows *recent_;
    Candidates &candidates_;
    pg::Progress &progress_;
    const bool compares_time_;
    Fingerprinter fingerprint_;
    Marks marks_;
};

} // namespace

const char *find_candidates(const Definition &definition, SourceSide &source, OpenSide *open,
                            RecentRows &recent, Candidates &candidates, pg::Progress &progress) {
    if (!open) {
        progress.begin("reading the source");
        source.scan([&](pg::Row &row) {
            progress.count_row();
            candidates.add(source, row);
        });
        candidates.impact.source_rows = candidates.source_rows.size();
        return nullptr;
    }

    if (find_on_workers(definition, source, *open, candidates, progress))
        return "pushdown";

    auto match = [&](const RecentRows *by_recency) {
        Matching matching(definition, by_recency, candidates, progress);
        if (!matching.mark_open_versions(*open))
            return false;
        matching.offer_source_rows(source);
        matching.pass_on_leftovers(source, *open);
        return true;
    };
    RecentRows::Finding finding = recent.survey();
    if (finding == RecentRows::Finding::none_changed) {
        candidates.discarded.unchanged = candidates.impact.source_rows = recent.previous().source_count;
        candidates.open_count = recent.previous().open_count;
    } else if (finding == RecentRows::Finding::unusable || !match(&recent)) {
        match(nullptr);
        return "fingerprint";
    }
    return "recent rows";
}

} // namespace scd2::snapshot
