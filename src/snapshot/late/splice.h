// Putting a key's late events into its past. An event is late unless it follows all that the key has had.
//
// The stored versions are the truth so far, corrections included. A late event holds until the key's next
// event. If that left no version, it is known from the remembered events, and what was stored for its time
// starts anew then.
//
// Inherited time is that before events were remembered, as in a table from 0.1.0 or dbt. An event there may
// have been applied already, and the events after it may be unknown. It is spliced only where that cannot do
// harm.
#pragma once

#include "snapshot/decide/winners.h"
#include "snapshot/late/past_edit.h"
#include "snapshot/late/remembered.h"
#include "snapshot/outcome.h"

namespace scd2::snapshot {

// It lives in the current memory context.
class Splice {
public:
    Splice(const Plan &plan, const SourceFields &fields, const Comparer &comparer, Remembered &remembered,
           std::span<store::Version> stored, store::Edits &edits);

    bool is_late(Time time) const { return time <= late_until_ && !plan_.rules.is_future(time); }
    // Whether an earlier run applied the event at another time than its own, and remembers nothing of it.
    bool was_dated_otherwise(Time time) const { return std::ranges::binary_search(dated_otherwise_, time); }
    bool is_inherited(Time time) const { return time <= plan_.events.inherited_until; }
    // In order of time. The row must last.
    void add(const Winner &event) { events_.push(event); }
    // Counts the events and adds the edits, except for the key's open version. Without one, `past` says the
    // rest.
    std::optional<store::Settled> finish(runlog::Counts &counts, Past &past);

private:
    enum class Fate { applies, delivered, stale };

    Time time_of(const Winner &event) const { return DatumGetInt64(event.row.datums[fields_.updated_at]); }
    Fate fate_of(const Winner &event, Time next_time);
    Fate inherited_fate_of(const Winner &event) const;
    bool differs_from(const store::Version *live, pg::Values row) const;
    bool follows_stored(const Winner &event) const;

    const Plan &plan_;
    const SourceFields &fields_;
    const Comparer &comparer_;
    Remembered &remembered_;
    PastEdit edit_;
    const store::Timeline &timeline_ = edit_.timeline;
    std::optional<Time> late_until_;
    pg::Vec<Time> dated_otherwise_;
    pg::Vec<Winner> events_;
};

} // namespace scd2::snapshot
