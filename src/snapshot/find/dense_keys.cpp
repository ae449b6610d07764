// Recent rows for a key that is one integer with few gaps, as from a sequence. A byte for each value takes
// the place of the fingerprints, and stays in the processor's cache. Keys beyond the bytes' range are passed
// on.
#include "snapshot/find/finder.h"

#include "snapshot/find/fingerprint_scan.h"
#include "snapshot/find/row_ids.h"

namespace scd2::snapshot {
namespace {

enum State : uint8 {
    has_old_row = 1, // which is not passed on so far
    doubtful = 2,    // something of the key is passed on, so all of it must be
    cancelled = 4,
};

template <class Integer>
class DenseKeys {
public:
    DenseKeys(const Search &search, int column)
        : search_(search), column_(column), scan_(search.plan, search.recent.recency()) {}

    bool find() {
        if (!choose_range())
            return false;
        states_ = pg::allocate<uint8>(size_);
        RowIds rows;
        RowIds versions;
        const bool suits = mark_source_rows(rows) && cancel_versions(versions);
        if (suits)
            pass_on(rows, versions);
        else {
            rows.end();
            versions.end();
        }
        pfree(states_);
        return suits;
    }

private:
    // From a sample, with room for the keys on the pages between.
    bool choose_range() {
        const int64 count = search_.recent.previous().source_count;
        int64 least = PG_INT64_MAX;
        int64 greatest = PG_INT64_MIN;
        source().scan(
            [&](exec::Row &row, exec::RowId) {
                if (const NullableDatum key = row[column_]; !key.isnull) {
                    least = std::min<int64>(least, static_cast<Integer>(key.value));
                    greatest = std::max<int64>(greatest, static_cast<Integer>(key.value));
                }
                return true;
            },
            std::clamp<int64>(count / 8192, 1, 256));
        const uint64 span = static_cast<uint64>(greatest) - static_cast<uint64>(least);
        if (least > greatest || span > std::min<uint64>(16 * (count + 1), store::fingerprint_bytes() / 2))
            return false;
        first_ = static_cast<uint64>(least) - span / 8;
        size_ = span + span / 4 + 1;
        return true;
    }

    // Null for a key that has none. The content of a NULL key is some number, which does no harm, since such
    // a fingerprint is doubtful.
    pg_attribute_always_inline uint8 *state_of(const Fingerprint &print) const {
        const uint64 place = static_cast<uint64>(int64{static_cast<Integer>(print.content[0])}) - first_;
        return place < size_ ? &states_[place] : nullptr;
    }

    bool mark_source_rows(RowIds &rows) {
        search_.progress.begin("reading the source");
        bool suits = true;
        search_.candidates.note_workers(scan_.rows(search_.source, [&](const Fingerprint &print) {
            search_.progress.count_row();
            impact_.source_rows++;
            uint8 *state = state_of(print);
            if (state && !print.has(Fingerprint::doubtful)) {
                *state |= *state & has_old_row ? doubtful : has_old_row;
                old_rows_++;
                return true;
            }
            if (state)
                *state |= doubtful;
            rows.add(print.row_id(), false);
            return suits = rows.size() <= 2 * search_.recent.most_recent();
        }));
        return suits;
    }

    bool cancel_versions(RowIds &versions) {
        search_.progress.begin("reading open versions");
        bool suits = true;
        search_.candidates.note_workers(scan_.versions(search_.open, [&](const Fingerprint &print) {
            search_.progress.count_row();
            open_count_++;
            impact_.live += print.has(Fingerprint::live);
            uint8 *state = state_of(print);
            if (state && *state == has_old_row && !print.has(Fingerprint::doubtful)) {
                *state = cancelled;
                cancelled_++;
                return true;
            }
            if (state && *state == 0 && !print.has(Fingerprint::matters_if_absent)) {
                *state = cancelled;
                return true;
            }
            // A second open version, whose first is gone.
            if (state && *state == cancelled)
                return suits = false;
            if (state)
                *state |= doubtful;
            versions.add(print.row_id(), false);
            return suits = suits && versions.size() <= 2 * search_.recent.most_recent();
        }));
        return suits;
    }

    void pass_on(RowIds &rows, RowIds &versions) {
        search_.progress.begin("collecting changed rows");
        if (cancelled_ < old_rows_)
            scan_.rows(search_.source, [&](const Fingerprint &print) {
                if (const uint8 *state = state_of(print);
                    state && *state & has_old_row && !print.has(Fingerprint::doubtful))
                    rows.add(print.row_id(), false);
                return true;
            });
        Candidates &candidates = search_.candidates;
        rows.visit_all(search_.progress, [&](exec::RowId id, bool) {
            candidates.add(search_.source, search_.source.fetch(id));
        });
        versions.visit_all(search_.progress, [&](exec::RowId id, bool) {
            candidates.add(search_.open, search_.open.rows.fetch(id), id);
        });
        impact_.live_in_scope = impact_.live;
        candidates.impact = impact_;
        candidates.open_count = open_count_;
        candidates.discarded = cancelled_;
    }

    exec::HeapScan &source() const { return *search_.source.rows().heap(); }

    const Search &search_;
    const int column_;
    FingerprintScan scan_;
    uint64 first_ = 0;
    uint64 size_ = 0;
    uint8 *states_ = nullptr;
    Impact impact_;
    int64 open_count_ = 0;
    int64 old_rows_ = 0;
    int64 cancelled_ = 0;
};

} // namespace

bool find_by_dense_keys(const Search &search) {
    const table::Key &key = search.plan.key();
    const int column = key.parts[0].expression.column();
    const Oid type = key.parts[0].value.type;
    if (key.size() > 1 || column < 0 || (type != INT4OID && type != INT8OID) || search.source.converts() ||
        search.plan.rules.is_log() ||
        (search.recent.previous().source_count < large_table_keys && !assume_large_tables) ||
        search.recent.survey() != RecentRows::Finding::some_changed)
        return false;
    return type == INT4OID ? DenseKeys<int32>(search, column).find()
                           : DenseKeys<int64>(search, column).find();
}

} // namespace scd2::snapshot
