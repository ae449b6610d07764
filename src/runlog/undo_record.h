// What a call leaves so that it can be undone, and so that scd2_since() can tell what it did.
//
// A call adds boundaries to keys' timelines, each the start of a version or a deletion. One at a run's own
// reading of the clock can be no other run's, so that needs no record. Any other is kept as a mark: a 64-bit
// hash of the key and the time. A call that edits the past also removes boundaries, and those are kept with
// their versions.
#pragma once

#include "runlog/sequels.h"
#include "store/edits.h"
#include "store/key_hash.h"

namespace scd2::runlog {

constexpr int undo_days = 30;

// A hash of a key that lasts: through a dump, to another machine, and when a column is widened.
class LastingHash {
public:
    // With `by_number`, 1.0 and 1.00 are the same.
    explicit LastingHash(const pg::Columns &key_parts, bool by_number = false);
    uint64 operator()(pg::Values key) const;

private:
    struct Part {
        Oid type;
        FmgrInfo output;
    };

    uint64 hash_part(Part &part, Datum value, uint64 seed) const;

    bool by_number_;
    pg::Vec<Part> parts_;
    table::FixedText fixed_text_;
};

// Names a key among the remembered events. Unlike a LastingHash, it is the same for every spelling.
class EventKeyHash {
public:
    explicit EventKeyHash(const pg::Columns &key_parts)
        : by_text_(key_parts, true), by_type_(key_parts),
          by_text_only_(!by_type_.tells_keys_apart() ||
                        std::ranges::all_of(key_parts, [](const pg::Column &part) {
                            return getBaseType(part.type) == NUMERICOID || pg::equal_means_identical(part);
                        })) {}

    bool goes_by_text() const { return by_text_only_; }
    uint64 operator()(pg::Values key) const { return by_text_only_ ? by_text_(key) : by_type_(key); }

private:
    LastingHash by_text_;
    store::KeyHash by_type_;
    bool by_text_only_;
};

// The flags of entries in `ids`. A hash follows the first, and the id itself the second.
enum IdFlag : uint8 { written_id, removed_id, all_ids };

class UndoRecord : public store::Journal {
public:
    // `clock_time` is the run time on the table's scale, unless the caller chose it.
    UndoRecord(const table::History &history, const table::Key &key, std::optional<Timestamp> clock_time);

    // Hears of these edits. If `edits_past`, they may come from a Timeline; one list at most can.
    void watch(store::Edits &edits, bool edits_past);

    void add_id(NullableDatum id, bool removed) override;
    // For a statement that may have changed any version.
    void add_all_ids() { pq_sendbyte(ids_.next(), all_ids); }
    void add_boundary(pg::Values key, Timestamp time) override {
        if (wanted_.survivors)
            survivors_.add({hash_(key), time, added_since});
        if (time == clock_time)
            boundaries++;
        else
            add_mark(mark(hash_(key), time));
    }
    void touch_boundary(pg::Values key, Timestamp time) override {
        edits_.add({hash_(key), time, touched_boundary});
    }
    void remove_boundary(const store::Version &version, bool gap, std::optional<Timestamp> survivor) override;

    // The version has got the source's values in the `overwritable` columns.
    void add_overwrite(NullableDatum id) {
        if (wanted_.overwrites && !id.isnull)
            overwrites_.add({hash_id(pg::view_of(id.value))});
    }

    void add_mark(uint64 mark) {
        boundaries++;
        pq_sendint64(marks_.next(), mark);
    }
    static uint64 mark(uint64 key_hash, Timestamp time);
    static uint64 hash_id(std::string_view id);

    void save(const table::History &history, int64 run_id);

    std::optional<Timestamp> clock_time;
    // The columns that decided what a change is. Versions that agree in them are equal.
    pg::Strings compared_columns;
    bool can_be_undone = true;
    int64 boundaries = 0; // added or removed
    pg::Columns overwritable;
    Parts events;
    pg::Columns event_columns;   // whose values are in them
    bool forgets_events = false; // those of earlier runs

private:
    const table::Key &key_;
    LastingHash hash_;
    pg::Columns columns_; // of the versions in edits_
    pg::Vec<int> key_columns_;
    std::optional<VersionPacker> pack_;
    Parts marks_;
    Parts edits_;
    Parts ids_;
    const SequelsWanted wanted_;
    Parts overwrites_;
    Parts survivors_;
};

} // namespace scd2::runlog
