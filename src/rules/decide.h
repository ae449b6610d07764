// What a source row does to its key's history.
//
// A row that differs from the open version closes it and starts another. That happens at the row's
// updated_at, if that is believable and after the key's last boundary, and otherwise at the run time. With
// runs at 10, 20 and 30:
//
//     run    source row             action          versions afterwards
//     10     a, updated at 4        insert at 4     a from 4
//     20     b, updated at 15       update at 15    a from 4 to 15, b from 15
//     30     c, updated at 9999     update at 30    a from 4 to 15, b from 15 to 30, c from 30
#pragma once

#include "rules/period.h"

#include <algorithm>
#include <optional>

namespace scd2::rules {

// In the order of the options' words.
enum class Strategy { check, timestamp };
enum class HardDeletes { ignore, invalidate, new_record };
enum class OnDuplicate { error, latest, sequence };

struct Rules {
    Strategy strategy = Strategy::check;
    HardDeletes hard_deletes = HardDeletes::ignore;
    OnDuplicate on_duplicate = OnDuplicate::error;
    Time run_time = 0;
    Time believable_until = 0;   // a later updated_at is taken for a mistake
    bool run_time_taken = false; // an earlier call may have made its changes at this same as_of
    Time pruned_until = minus_infinity;
    bool dated = true; // the call has an updated_at

    bool is_log() const { return on_duplicate == OnDuplicate::sequence; }
    bool is_future(Time time) const { return time > believable_until; }
    bool needs_updated_at(bool deletion = false) const {
        return dated && (strategy == Strategy::timestamp || on_duplicate != OnDuplicate::error) &&
               (!deletion || is_log());
    }
    bool deletes_missing_keys() const { return hard_deletes != HardDeletes::ignore && !is_log(); }
};

struct OpenVersion {
    Time valid_from = 0;
    Time updated_at = 0;
    bool tombstone = false;
};

// What else matters of a key that is not live.
struct Past {
    std::optional<Time> until;  // the latest boundary of its closed versions
    bool deleted_later = false; // a row that is newer than the one in hand has deleted it

    void add(const Period &closed) {
        until = std::max(until, std::optional(std::max(closed.start, closed.end)));
    }
};

// How a source row compares with the key's current version.
enum class Difference { none, overwritable, tracked };

// A source row.
struct Event {
    std::optional<Time> updated_at;
    std::optional<Time> first_valid_from;
    bool deleted = false;
    Difference difference = Difference::none;
    // If updated_at reads a clock that was set back, and the row differs from the current version: the end of
    // the repeated hour. A stored time before that may be from the first time round.
    std::optional<Time> repeats_until = {};
};

// Picks among one key's source rows, which come in ascending order of updated_at and order_by.
class Tiebreak {
public:
    enum class Outcome {
        replaces, // the next row takes the lead
        follows,  // the leader applies, and the next row starts afresh
    };

    explicit Tiebreak(OnDuplicate policy) : policy_(policy) {}

    // `tied` means equal in updated_at and order_by; `differs` matters only then.
    Outcome next(bool same_updated_at, bool tied, bool differs);
    // Whether the rows leave no single winner, which makes them a duplicate key.
    bool is_undecided() const { return undecided_; }

private:
    OnDuplicate policy_;
    bool undecided_ = false;
};

struct Action {
    enum class Kind {
        keep,      // nothing changed
        skip,      // the row is older than what is stored
        overwrite, // the current version takes the row's overwritable values
        insert,    // the row starts a version of a new or deleted key
        update,    // the row starts a version of a live key
        remove,
        refuse, // the key already changed at this as_of
    };

    Kind kind = Kind::keep;
    // For insert, update and remove, which all close the open version, if there is one, at this time.
    Time at = 0;
    Time updated_at = 0;         // of the version that starts
    bool tombstone = false;      // remove starts one
    bool mistrusts_date = false; // the row's updated_at was too far ahead to be used
    bool date_fell = false;      // it was earlier than that of the version which it replaces
};

// One key's history while a run goes through its source rows. It only appends, so a log's events must be
// later than all that the key has had. timeline.h takes the others.
class KeyHistory {
public:
    KeyHistory(const Rules &rules, const std::optional<OpenVersion> &open, const Past &past);

    bool is_live() const { return open_ && !open_->tombstone; }
    Action apply(const Event &event);
    // For a key that is not in the source.
    Action apply_absence(bool in_delete_scope);

private:
    Action::Kind kind_of(const Event &event) const;
    Action change(Action::Kind kind, const Event &event);

    const Rules *rules_;
    std::optional<OpenVersion> stored_;
    bool deleted_later_;
    std::optional<OpenVersion> open_;
    std::optional<Time> boundary_;
    std::optional<Time> last_event_; // of this run's log
    bool changed_ = false;
};

} // namespace scd2::rules
