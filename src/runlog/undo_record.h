// What a snapshot leaves so that it can be undone.
//
// All that a run does to a key is to put boundaries on its timeline: the start of a version, or a deletion.
// A boundary at the run's own reading of the clock can be no other run's, so that needs no record. Any other
// is kept as a mark: a 64-bit hash of the key and the time. No column's value is kept.
#pragma once

#include "exec/spool.h"
#include "pg/time.h"
#include "table/key.h"

namespace scd2::runlog {

constexpr int undo_days = 30;

// A hash of a key that lasts: through a dump, to another machine, and when a column is widened.
class LastingHash {
public:
    explicit LastingHash(const pg::Columns &key_parts);
    uint64 operator()(pg::Values key) const;

private:
    struct Part {
        Oid type;
        FmgrInfo output;
    };

    uint64 hash_part(Part &part, Datum value, uint64 seed) const;

    pg::Vec<Part> parts_;
    table::FixedText fixed_text_;
};

class UndoRecord {
public:
    // `clock_time` is the run time on the table's scale, unless the caller chose it.
    UndoRecord(const pg::Columns &key_parts, std::optional<Timestamp> clock_time);

    void add_boundary(pg::Values key, Timestamp time) {
        if (time != clock_time)
            add_mark(mark(hash_(key), time));
    }

    void add_mark(uint64 mark);
    static constexpr int marks_per_part = 32 * 1024;
    static uint64 mark(uint64 key_hash, Timestamp time);

    // Hands over the marks, as bytea values of a bounded size. read_marks() takes those apart.
    void each_part(pg::Callback<void(Datum)> handler);
    static void read_marks(Datum part, pg::Callback<void(uint64)> handler);

    std::optional<Timestamp> clock_time;
    // The columns that decided what a change is. Versions that agree in them are equal.
    pg::Strings compared_columns;

private:
    Datum take_part();

    LastingHash hash_;
    StringInfoData part_;
    exec::Spool full_parts_;
};

} // namespace scd2::runlog
