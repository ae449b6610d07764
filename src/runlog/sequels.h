// What later calls did to the keys that a call edited. Its undo must not take that back.
#pragma once

#include "runlog/kept.h"

namespace scd2::runlog {

// The flags of entries in `survivors`. The time of the first is that of a boundary that an edit left to the
// key, or infinity if it left none.
enum SurvivorFlag : uint8 { left_by_edit, added_since };

// Calls record their sequels only while an undo could need them.
struct SequelsWanted {
    bool overwrites = false; // some call's edits are kept
    bool survivors = false;  // one of them left a key without versions

    static SequelsWanted of(const table::History &history);
};

class Sequels {
public:
    // Of the calls after that run. Columns are positions among these.
    Sequels(const table::History &history, int64 run_id, const pg::Columns &columns);

    // Those that a snapshot has overwritten or filled in the version with this id.
    pg::Vec<int> overwritten_columns(NullableDatum id) const;
    // For a key that the run left without versions, a boundary that it has got since, or infinity. There is a
    // hash for each spelling of the key.
    Timestamp survivor(std::span<const uint64> key_hashes) const;

private:
    struct Overwrite {
        uint64 id;
        const pg::Vec<int> *columns;
    };
    struct Boundary {
        uint64 key;
        int64 run_id;
        Timestamp time;
        uint8 flag;
    };

    pg::Vec<Overwrite> overwrites_; // sorted
    pg::Vec<Boundary> boundaries_;  // sorted
};

} // namespace scd2::runlog
