// Puts one key at a time before the rules, and turns their actions into edits and counts.
#pragma once

#include "snapshot/decide/comparer.h"
#include "snapshot/find/candidates.h"
#include "snapshot/outcome.h"
#include "store/timeline.h"

namespace scd2::snapshot {

class Decider {
public:
    Decider(const Plan &plan, const SourceFields &fields, store::Edits &edits, Outcome &outcome);

    // For each key: begin(), then apply() for each staged source row or else apply_absence(), then end().
    void begin(const std::optional<store::Version> &open, bool in_scope, const Past &past);
    // Instead of begin(), after a Timeline has held back the open version from those edits.
    void resume(const store::Settled &open, store::Edits &edits);
    void apply(pg::Values row);
    void apply_absence();
    void end() { finish_version(std::nullopt); }

    // Whether a row given to apply() is still needed.
    bool holds(pg::Values row) const {
        return (current_ && current_->key.datums == row.datums) ||
               overwritten_by_.datums == row.from(fields_.columns).datums;
    }

private:
    Difference difference(pg::Values values) const;
    void count(const Action &action, pg::Values row);
    void perform(const Action &action, pg::Values row);
    void check_can_start(const Action &action, pg::Values key) const;
    void finish_version(std::optional<Time> end);

    const Plan &plan_;
    const SourceFields &fields_;
    store::Edits &edits_;
    Outcome &outcome_;
    const Comparer comparer_;
    MemoryContext context_ = CurrentMemoryContext;
    pg::Values merged_; // room for a version's values with others written over them

    // The key in hand.
    KeyHistory history_;
    std::optional<store::Version> current_;
    std::optional<store::Version> row_; // the stored row that holds it, or is to
    store::Edits *current_edits_ = nullptr;
    pg::Values overwritten_by_;
    bool in_scope_ = false;
    bool awaits_update_ = false; // the key was live, and the guard has not counted it yet
};

} // namespace scd2::snapshot
