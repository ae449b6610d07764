// The remembered events of the candidates' keys.
#pragma once

#include "snapshot/find/candidates.h"
#include "snapshot/late/event_names.h"

namespace scd2::snapshot {

// One key at a time, in the candidates' order. A row is a staged one.
class Remembered {
public:
    Remembered(const Plan &plan, Candidates &candidates);

    void rewind();
    // What is known of that key lasts as long as the current memory context.
    void next_key();
    void end() { sorted_.end(); }

    // These two pass over mistyped times.
    std::optional<Time> last() const;
    Time first_after(Time time) const;
    bool has(Time time) const { return !at(time).empty(); }
    // How the row compares, by order_by, with the last of the events at its time. It follows none at all.
    int compare_at_its_time(pg::Values row);
    int compare_order(pg::Values row, pg::Values order_by) const;

    // Returns whether an earlier run had the row's event. If not, adds it to `events`, unless that is null.
    bool recall(pg::Values row, runlog::Parts *events);

private:
    std::span<const runlog::Entry> at(Time time) const {
        return pg::equal_span(known_, time, &runlog::Entry::time);
    }
    void load(Candidates &candidates);

    const Plan &plan_;
    const exec::Sorter &rows_;
    const SourceFields &fields_;
    EventNames names_;
    exec::Sorter sorted_; // the key's number among the candidates, the time, the flag and the body
    int64 number_ = 0;
    std::span<const runlog::Entry> known_;
    std::array<uint64, 3> last_added_{};
};

} // namespace scd2::snapshot
