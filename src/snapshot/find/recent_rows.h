// The recent-rows finder: telling from a tuple's header that the previous run has dealt with it.
//
// A tuple that is visible now, and was written before the previous run's snapshot, was visible to that run.
// If a key has one such source row and one such open version, that run compared the two and left the
// version alone, so they are equal. The same holds if that run wrote the version. Whatever happened since,
// in either table, shows as a recent tuple or a missing one. So only keys need to be matched, and if
// nothing is recent and both counts are as before, not even those.
#pragma once

#include "snapshot/find/open_versions.h"
#include "snapshot/find/source_rows.h"

namespace scd2::snapshot {

// The setting scd2.recent_rows.
extern bool recent_rows_enabled;

// What a run leaves for the next.
struct Bookmark {
    uint64 signature;     // of everything but the rows that the run's result depended on
    uint64 horizon;       // every transaction before this full id had ended when the run read
    TransactionId own_id; // the subtransaction in which it wrote exactly what it had decided
    int64 source_count;
    int64 open_count;
};

// Tells by a tuple's header whether the previous run cannot vouch for it.
struct Recency {
    TransactionId horizon;
    uint32 span; // from there to the next transaction id
    TransactionId own_id;

    // Freezing keeps the raw xmin. One from an earlier epoch may look recent, which is harmless.
    bool is_recent_row(const exec::Row &row) const {
        const TransactionId writer = HeapTupleHeaderGetRawXmin(row.tuple());
        return writer - horizon < span || !TransactionIdIsNormal(writer);
    }
    bool is_recent_version(const exec::Row &row) const {
        return is_recent_row(row) && HeapTupleHeaderGetRawXmin(row.tuple()) != own_id;
    }
};

// A hash of all that decides how a source row compares with a version.
uint64 definition_signature(const Plan &plan);

class RecentRows {
public:
    RecentRows(const Plan &plan, SourceRows &source, OpenVersions *open);

    enum class Finding {
        unusable, // there is no bookmark that applies, or too much is recent for it to help
        some_changed,
        none_changed,
    };
    // Reads the source's tuple headers, and the table's too if the source is as it was.
    Finding survey() const { return finding_ ? *finding_ : *(finding_ = read_headers()); }
    bool applies() const { return applies_; }

    const Recency &recency() const { return recency_; }
    // Comparing recent rows in full costs more than fingerprints would, once they are this many.
    int64 most_recent() const { return 100 + previous_.source_count / 10; }
    // The most that have taken part in one scan of the survey.
    int workers() const { return workers_; }
    const Bookmark &previous() const { return previous_; }

    // For the next run, or null if this one could not vouch for its rows.
    bytea *bookmark(int64 source_count, int64 open_count, int64 stale, TransactionId own_id) const;

private:
    Finding read_headers() const;
    // Nothing if one of them is recent.
    std::optional<int64> count_old(exec::HeapScan &heap, const store::Reader *versions) const;

    const Plan &plan_;
    SourceRows &source_;
    OpenVersions *open_;
    std::optional<uint64> signature_;
    uint64 horizon_ = 0;
    Bookmark previous_{};
    Recency recency_{};
    bool applies_ = false;
    mutable std::optional<Finding> finding_;
    mutable int workers_ = 0;
};

} // namespace scd2::snapshot
