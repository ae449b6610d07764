#include "rules/decide.h"

#include <algorithm>
#include <limits>

namespace scd2::rules {

using Kind = Action::Kind;

Tiebreak::Outcome Tiebreak::next(bool same_updated_at, bool tied, bool differs) {
    if (policy_ == OnDuplicate::sequence && !same_updated_at)
        return Outcome::follows;
    undecided_ = policy_ == OnDuplicate::error || (tied && (undecided_ || differs));
    return Outcome::replaces;
}

// An empty optional is less than any time, so max() and comparisons treat it as "never".
KeyHistory::KeyHistory(const Rules &rules, const std::optional<OpenVersion> &open, const Past &past)
    : rules_(&rules), stored_(open), deleted_later_(past.deleted_later), open_(open),
      boundary_(open ? std::optional(open->valid_from) : past.until) {}

Kind KeyHistory::kind_of(const Event &event) const {
    if (!is_live())
        return event.deleted ? Kind::keep : deleted_later_ ? Kind::skip : Kind::insert;

    bool changed = event.difference == Difference::tracked;
    if (rules_->strategy == Strategy::timestamp) {
        // A mistyped year must not freeze the key.
        bool later = rules_->is_future(open_->updated_at) ? event.updated_at != open_->updated_at
                                                          : event.updated_at > open_->updated_at;
        changed = later || rules_->is_log() || event.repeats_until > open_->updated_at;
        if (!changed && event.updated_at && event.updated_at != open_->updated_at)
            return Kind::skip;
    }
    if (event.deleted)
        return Kind::remove;
    if (changed)
        return Kind::update;
    return event.difference == Difference::overwritable ? Kind::overwrite : Kind::keep;
}

Action KeyHistory::change(Kind kind, const Event &event) {
    Action action{kind};
    action.mistrusts_date = event.updated_at > rules_->believable_until;
    action.date_fell = kind == Kind::update && !rules_->is_log() && open_ && event.updated_at &&
                       !rules_->is_future(open_->updated_at) &&
                       event.repeats_until.value_or(*event.updated_at) < open_->updated_at;
    // Events that left no version must still lie before one that is dated by the clock.
    std::optional<Time> floor = action.mistrusts_date ? std::max(boundary_, last_event_) : boundary_;

    if (event.updated_at && !action.mistrusts_date && event.updated_at > floor)
        action.at = *event.updated_at;
    else {
        bool backdated_now = stored_ && !event.updated_at && stored_->updated_at == rules_->run_time;
        bool taken = rules_->needs_updated_at() || event.updated_at
                         ? boundary_ == rules_->run_time
                         : boundary_ >= rules_->run_time || backdated_now;
        // Another call with this as_of deleted the key, which has only moved to this one's part of the
        // source.
        bool moved = rules_->run_time_taken && !changed_ && kind == Kind::insert && floor == rules_->run_time;
        if (rules_->run_time_taken && !changed_ && taken && !moved)
            return {Kind::refuse};
        action.at = rules_->run_time;
        if (floor && *floor >= action.at && !moved)
            action.at = *floor + (*floor < std::numeric_limits<Time>::max());
    }

    action.tombstone = kind == Kind::remove && rules_->hard_deletes == HardDeletes::new_record;
    action.updated_at = kind == Kind::remove ? action.at : event.updated_at.value_or(action.at);
    if (!floor && event.first_valid_from)
        action.at = std::min(action.at, std::max(*event.first_valid_from, rules_->pruned_until));

    changed_ = true;
    boundary_ = action.at;
    open_.reset();
    if (kind != Kind::remove || action.tombstone)
        open_ = {action.at, action.updated_at, action.tombstone};
    return action;
}

Action KeyHistory::apply(const Event &event) {
    if (rules_->is_log() && event.updated_at <= rules_->believable_until)
        last_event_ = event.updated_at;
    Kind kind = kind_of(event);
    bool dated = kind == Kind::insert || kind == Kind::update || kind == Kind::remove;
    return dated ? change(kind, event) : Action{kind};
}

Action KeyHistory::apply_absence(bool in_delete_scope) {
    return is_live() && in_delete_scope && rules_->deletes_missing_keys() ? change(Kind::remove, {})
                                                                          : Action{};
}

} // namespace scd2::rules
