// Each rule of decide.h, on the smallest input that shows it.
#include <gtest/gtest.h>

#include "rules/decide.h"

namespace scd2::rules {
namespace {

using Kind = Action::Kind;

constexpr Time now = 100;
constexpr Time far_future = 900;
constexpr Rules check{.run_time = now, .believable_until = 110};
constexpr OpenVersion since_10{.valid_from = 10, .updated_at = 10};
constexpr OpenVersion tombstone{.valid_from = 10, .updated_at = 10, .tombstone = true};

template <typename Value>
constexpr Rules with(Rules rules, Value Rules::*option, Value value) {
    rules.*option = value;
    return rules;
}

constexpr Rules timestamp = with(check, &Rules::strategy, Strategy::timestamp);
constexpr Rules timestamp_log = with(timestamp, &Rules::on_duplicate, OnDuplicate::sequence);
constexpr Rules check_log = with(check, &Rules::on_duplicate, OnDuplicate::sequence);

Event row(std::optional<Time> updated_at, Difference difference = Difference::tracked) {
    return {updated_at, std::nullopt, false, difference};
}

Event deletion(std::optional<Time> updated_at) {
    return {updated_at, std::nullopt, true, Difference::none};
}

Past closed_at(Time end) {
    Past past;
    past.add(Period::between(1, end));
    return past;
}

Action decide(const Rules &rules, std::optional<OpenVersion> open, const Event &event,
              const Past &past = {}) {
    return KeyHistory(rules, open, past).apply(event);
}

Action decide_absence(HardDeletes mode, std::optional<OpenVersion> open, bool in_scope = true) {
    Rules rules = with(check, &Rules::hard_deletes, mode);
    return KeyHistory(rules, open, {}).apply_absence(in_scope);
}

TEST(Change, CheckFollowsTheTrackedColumns) {
    EXPECT_EQ(decide(check, {}, row({}, Difference::none)).kind, Kind::insert);
    EXPECT_EQ(decide(check, since_10, row(50, Difference::none)).kind, Kind::keep);
    EXPECT_EQ(decide(check, since_10, row(50, Difference::overwritable)).kind, Kind::overwrite);
    EXPECT_EQ(decide(check, since_10, row(5, Difference::tracked)).kind, Kind::update);
}

TEST(Change, TimestampFollowsUpdatedAt) {
    EXPECT_EQ(decide(timestamp, since_10, row(9)).kind, Kind::skip);
    EXPECT_EQ(decide(timestamp, since_10, row(10)).kind, Kind::keep);
    EXPECT_EQ(decide(timestamp, since_10, row(11, Difference::none)).kind, Kind::update);
}

TEST(Change, TimestampComparesWithUpdatedAtAndNotTheStart) {
    EXPECT_EQ(decide(timestamp, OpenVersion{50, 10}, row(20)).kind, Kind::update);
    EXPECT_EQ(decide(timestamp, OpenVersion{1, 10}, row(5)).kind, Kind::skip);
}

TEST(Change, AStaleRowOverwritesNothing) {
    EXPECT_EQ(decide(timestamp, since_10, row(9, Difference::overwritable)).kind, Kind::skip);
    EXPECT_EQ(decide(timestamp, since_10, row(10, Difference::overwritable)).kind, Kind::overwrite);
}

TEST(Change, ADeletedKeyAlwaysReturns) {
    EXPECT_EQ(decide(timestamp, tombstone, row(1, Difference::none)).kind, Kind::insert);
    EXPECT_EQ(decide(timestamp, {}, row(1, Difference::none), closed_at(10)).kind, Kind::insert);
}

TEST(Dating, PrefersUpdatedAtThenTheRunTimeThenTheNextMicrosecond) {
    EXPECT_EQ(decide(check, since_10, row(11)).at, 11);
    EXPECT_EQ(decide(check, since_10, row(10)).at, now);
    EXPECT_EQ(decide(check, since_10, row({})).at, now);
    EXPECT_EQ(decide(check, {}, row(20), closed_at(20)).at, now);
    EXPECT_EQ(decide(check, OpenVersion{now, now}, row({})).at, now + 1);
    EXPECT_EQ(decide(check, {}, row(20), closed_at(105)).at, 106);
}

TEST(Dating, UpdatedAtKeepsTheSourcesValue) {
    EXPECT_EQ(decide(check, since_10, row(5)).updated_at, 5);
    EXPECT_EQ(decide(check, since_10, row({})).updated_at, now);
}

TEST(Dating, AMistypedYearNeitherDatesNorFreezes) {
    EXPECT_EQ(decide(timestamp, since_10, row(110)).at, 110);
    Action mistyped = decide(timestamp, since_10, row(111));
    EXPECT_TRUE(mistyped.mistrusts_date);
    EXPECT_EQ(mistyped.at, now);
    EXPECT_EQ(mistyped.updated_at, 111);
    EXPECT_EQ(decide(timestamp, OpenVersion{50, far_future}, row(far_future)).kind, Kind::keep);
    EXPECT_EQ(decide(timestamp, OpenVersion{50, far_future}, row(20)).kind, Kind::update);
}

TEST(Dating, OnlyAFirstVersionIsBackdatedAndOnlyBackwards) {
    EXPECT_EQ(decide(check, {}, {20, 3}).at, 3);
    EXPECT_EQ(decide(check, {}, {20, 3}).updated_at, 20);
    EXPECT_EQ(decide(check, {}, {20, 30}).at, 20);
    EXPECT_EQ(decide(check, {}, {20, 3}, closed_at(10)).at, 20);
}

TEST(Dating, OneAsOfChangesAKeyOnce) {
    Rules again = with(check, &Rules::run_time_taken, true);
    EXPECT_EQ(decide(again, since_10, row({})).kind, Kind::update);
    EXPECT_EQ(decide(again, OpenVersion{now, now}, row({}, Difference::none)).kind, Kind::keep);
    EXPECT_EQ(decide(again, OpenVersion{now, now}, row({})).kind, Kind::refuse);
    EXPECT_EQ(decide(again, OpenVersion{3, now}, row({})).kind, Kind::refuse);
}

TEST(Dating, AKeyThatOneAsOfDeletedCanComeBackAtOnce) {
    Action action = decide(with(check, &Rules::run_time_taken, true), {}, row({}), closed_at(now));
    EXPECT_EQ(action.kind, Kind::insert);
    EXPECT_EQ(action.at, now);
}

TEST(Deletion, AMissingKeyFollowsHardDeletes) {
    EXPECT_EQ(decide_absence(HardDeletes::ignore, since_10).kind, Kind::keep);
    for (HardDeletes mode : {HardDeletes::invalidate, HardDeletes::new_record}) {
        Action action = decide_absence(mode, since_10);
        EXPECT_EQ(action.kind, Kind::remove);
        EXPECT_EQ(action.at, now);
        EXPECT_EQ(action.updated_at, now);
        EXPECT_EQ(action.tombstone, mode == HardDeletes::new_record);
        EXPECT_EQ(decide_absence(mode, since_10, false).kind, Kind::keep);
        EXPECT_EQ(decide_absence(mode, tombstone).kind, Kind::keep);
    }
}

TEST(Deletion, AMarkedRowDeletesALiveKeyUnlessItIsStale) {
    EXPECT_EQ(decide(timestamp, since_10, deletion(20)).at, 20);
    EXPECT_EQ(decide(timestamp, since_10, deletion(10)).kind, Kind::remove);
    EXPECT_EQ(decide(timestamp, since_10, deletion(9)).kind, Kind::skip);
    EXPECT_EQ(decide(check, since_10, deletion(9)).kind, Kind::remove);
    EXPECT_EQ(decide(timestamp, tombstone, deletion(20)).kind, Kind::keep);
    EXPECT_EQ(decide(timestamp, {}, deletion(20)).kind, Kind::keep);
}

TEST(Log, EventsApplyInTurn) {
    KeyHistory key(check_log, {}, {});
    EXPECT_EQ(key.apply(row(1)).kind, Kind::insert);
    EXPECT_EQ(key.apply(row(2, Difference::none)).kind, Kind::keep);
    EXPECT_EQ(key.apply(row(3)).kind, Kind::update);
    EXPECT_EQ(key.apply(deletion(4)).at, 4);
    EXPECT_FALSE(key.is_live());
    EXPECT_EQ(key.apply(row(5, Difference::none)).kind, Kind::insert);
}

TEST(Log, AnEventAfterAMistypedDeletionRevivesTheKey) {
    KeyHistory key(timestamp_log, since_10, {});
    EXPECT_EQ(key.apply(deletion(far_future)).at, now);
    EXPECT_EQ(decide(timestamp_log, {}, row(now + 1), closed_at(now)).kind, Kind::insert);
}

TEST(Deletion, AnOlderRowRevivesNothing) {
    EXPECT_EQ(decide(timestamp, {}, row(9), {10, true}).kind, Kind::skip);
    EXPECT_EQ(decide(timestamp, tombstone, row(9), {{}, true}).kind, Kind::skip);
}

TEST(Dating, BackdatingStopsAtPrunedTime) {
    EXPECT_EQ(decide(with(check, &Rules::pruned_until, Time{7}), {}, {20, 3}).at, 7);
}

TEST(Log, AMistypedEventIsNotBackdatedPastADeletion) {
    KeyHistory key(timestamp_log, {}, {});
    EXPECT_EQ(key.apply(deletion(20)).kind, Kind::keep);
    EXPECT_EQ(key.apply({far_future, 3}).at, now);
}

TEST(Log, AMistypedEventIsDatedAfterThoseThatLeftNoVersion) {
    KeyHistory key(check_log, since_10, {});
    EXPECT_EQ(key.apply(row(now + 5, Difference::none)).kind, Kind::keep);
    EXPECT_EQ(key.apply(deletion(far_future)).at, now + 6);
}

TEST(Log, AbsenceDeletesNothing) {
    Rules rules = with(check_log, &Rules::hard_deletes, HardDeletes::invalidate);
    EXPECT_EQ(KeyHistory(rules, since_10, {}).apply_absence(true).kind, Kind::keep);
}

TEST(Duplicates, AreAnErrorByDefaultEvenIfEqual) {
    Tiebreak tiebreak(OnDuplicate::error);
    EXPECT_FALSE(tiebreak.is_undecided());
    tiebreak.next(true, true, false);
    EXPECT_TRUE(tiebreak.is_undecided());
}

TEST(Duplicates, OnlyATieForTheLeadIsUndecided) {
    Tiebreak tiebreak(OnDuplicate::latest);
    tiebreak.next(true, true, false);
    EXPECT_FALSE(tiebreak.is_undecided());
    tiebreak.next(true, true, true);
    tiebreak.next(true, true, false);
    EXPECT_TRUE(tiebreak.is_undecided());
    EXPECT_EQ(tiebreak.next(false, false, true), Tiebreak::Outcome::replaces);
    EXPECT_FALSE(tiebreak.is_undecided());
}

TEST(Duplicates, ALogKeepsOneRowPerMoment) {
    Tiebreak tiebreak(OnDuplicate::sequence);
    EXPECT_EQ(tiebreak.next(true, false, true), Tiebreak::Outcome::replaces);
    EXPECT_EQ(tiebreak.next(false, false, true), Tiebreak::Outcome::follows);
    EXPECT_FALSE(tiebreak.is_undecided());
}

} // namespace
} // namespace scd2::rules
