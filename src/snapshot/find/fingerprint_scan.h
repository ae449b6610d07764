// Reading open versions and source rows as fingerprints, with parallel workers where a table is large.
#pragma once

#include "exec/shared_scan.h"
#include "snapshot/find/discard.h"
#include "snapshot/find/fingerprint.h"
#include "snapshot/find/recent_rows.h"

namespace scd2::snapshot {

class FingerprintScan {
public:
    // With `recency`, a fingerprint's content is only its key, and a recent one is doubtful.
    FingerprintScan(const Plan &plan, std::optional<Recency> recency);

    // Calls take(print) for each open version, in no order, until it returns false. Returns how many workers
    // took part.
    template <class Take>
    int versions(OpenVersions &open, Take take) {
        if (exec::HeapScan *heap = open.rows.heap())
            return scan(*heap, false, take, [&](exec::Share &share) { read_versions(share, open, take); });
        open.scan([&](exec::Row &row) { take(of_version(open, row, open.rows.keep())); });
        return 0;
    }

    // The same for source rows that are read in place, and need no conversion.
    template <class Take>
    int rows(SourceRows &source, Take take) {
        return scan(*source.rows().heap(), true, take,
                    [&](exec::Share &share) { read_rows(share, source, take); });
    }

    // It is not marked as kept.
    pg_attribute_always_inline Fingerprint of_row(const SourceRows &source, exec::Row &row) {
        bool doubtful = source.is_deletion(row);
        std::optional<Time> updated_at;
        if (way_.recency)
            doubtful |= way_.recency->is_recent_row(row);
        else {
            source.first_valid_from(row);
            updated_at = source.updated_at(row);
            doubtful |= !updated_at && way_.needs_time;
        }
        Fingerprint print = fingerprint_(row, way_.compares_time ? updated_at.value_or(0) : 0);
        print.flags |= doubtful ? Fingerprint::doubtful : 0;
        return print;
    }

    static void work(exec::ScanWorker &worker);

private:
    struct Way {
        uint64 seed;
        std::optional<Recency> recency;
        bool needs_time;
        bool compares_time;
        bool absence_matters;
    };

    static Way way_for(const Plan &plan, std::optional<Recency> recency);
    FingerprintScan(const Plan &plan, const Way &way, const pg::Vec<int> &content)
        : plan_(plan), way_(way), content_(content), fingerprint_(plan, content, way.seed) {}

    pg_attribute_always_inline Fingerprint of_version(OpenVersions &open, exec::Row &row, exec::RowId id) {
        const bool live = !open.reader.is_tombstone(row);
        const bool in_scope = live && open.in_delete_scope(row);
        const bool recent = way_.recency && way_.recency->is_recent_version(row);
        Fingerprint print = fingerprint_(row, way_.compares_time ? open.updated_at(row) : 0);
        print.flags |= (live ? Fingerprint::live : Fingerprint::doubtful) |
                       (recent ? Fingerprint::recent | Fingerprint::doubtful : 0) |
                       (in_scope ? Fingerprint::in_scope : 0) |
                       (in_scope && way_.absence_matters ? Fingerprint::matters_if_absent : 0);
        print.set_row_id(id);
        return print;
    }

    template <class Take>
    void read_versions(exec::Share &share, OpenVersions &open, Take &take) {
        share.scan([&](exec::Row &row, exec::RowId id) {
            return !open.reader.is_open(row) || take(of_version(open, row, id));
        });
    }

    template <class Take>
    void read_rows(exec::Share &share, const SourceRows &source, Take &take) {
        share.scan([&](exec::Row &row, exec::RowId id) {
            Fingerprint print = of_row(source, row);
            print.keep(id);
            return take(print);
        });
    }

    template <class Take>
    int scan(exec::HeapScan &heap, bool of_source, Take &take, pg::Callback<void(exec::Share &)> read) {
        return exec::run(heap, {entry(), [&](exec::Parcel &task) { describe(task, of_source); }, read,
                                [&](std::string_view message) {
                                    return std::ranges::all_of(exec::items_in<Fingerprint>(message),
                                                               std::ref(take));
                                },
                                way_.recency.has_value()});
    }
    const char *entry() const;
    void describe(exec::Parcel &task, bool of_source) const;

    const Plan &plan_;
    const Way way_;
    const pg::Vec<int> content_;
    Fingerprinter fingerprint_;
};

} // namespace scd2::snapshot
