// What must hold of one key's versions after any series of runs. Each seed is one series.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <utility>
#include <vector>

#include "rules/decide.h"

namespace scd2::rules {
namespace {

using Kind = Action::Kind;

constexpr unsigned series_count = 10000;
constexpr int runs_per_series = 8;
constexpr Time mistyped_year = 1000000;

struct Row {
    std::optional<Time> updated_at;
    std::optional<Time> first_valid_from;
    bool deleted;
    int value;
};
using Rows = std::vector<Row>;

struct Version {
    int value;
    Time updated_at;
    Time valid_from;
    std::optional<Time> valid_to;
    bool tombstone;

    bool operator==(const Version &) const = default;
};
using Versions = std::vector<Version>;

std::ostream &operator<<(std::ostream &out, const Row &row) {
    return out << (row.deleted ? "deletion" : "row") << " " << row.value << " at "
               << row.updated_at.value_or(-1);
}

std::ostream &operator<<(std::ostream &out, const Version &version) {
    return out << (version.tombstone ? "tombstone " : "version ") << version.value << " at "
               << version.updated_at << " over " << version.valid_from << ".."
               << version.valid_to.value_or(-1);
}

void write(Versions &versions, const Action &action, int value) {
    if (action.kind != Kind::insert && action.kind != Kind::update && action.kind != Kind::remove)
        return;
    if (!versions.empty() && !versions.back().valid_to)
        versions.back().valid_to = action.at;
    if (action.kind != Kind::remove || action.tombstone)
        versions.push_back({value, action.updated_at, action.at, std::nullopt, action.tombstone});
}

Versions run(const Rules &rules, Versions versions, const Rows &rows) {
    std::optional<OpenVersion> open;
    Past past;
    for (const Version &version : versions)
        if (version.valid_to)
            past.add(Period::between(version.valid_from, *version.valid_to));
        else
            open = {version.valid_from, version.updated_at, version.tombstone};

    KeyHistory key(rules, open, past);
    if (rows.empty())
        write(versions, key.apply_absence(true), 0);
    for (const Row &row : rows) {
        bool same = key.is_live() && versions.back().value == row.value;
        Difference difference = same ? Difference::none : Difference::tracked;
        write(versions, key.apply({row.updated_at, row.first_valid_from, row.deleted, difference}),
              row.value);
    }
    return versions;
}

class Dice {
public:
    explicit Dice(unsigned seed) : engine_(seed) {}

    int below(int limit) { return static_cast<int>(engine_() % limit); }
    bool one_in(int odds) { return below(odds) == 0; }

    Rules rules(Time run_time) {
        return {static_cast<Strategy>(below(2)), static_cast<HardDeletes>(below(3)),
                static_cast<OnDuplicate>(below(3)), run_time, run_time + 5};
    }

    Row row(std::optional<Time> updated_at) {
        return {updated_at, one_in(4) ? std::optional<Time>(below(40)) : std::nullopt, one_in(4), below(2)};
    }

    // In order of time, with at most one row a moment, as a Tiebreak leaves them.
    Rows rows(const Rules &rules) {
        std::map<Time, Row> by_time;
        for (int count = below(rules.is_log() ? 5 : 2); count > 0; count--) {
            Time at = one_in(6) ? mistyped_year + below(3) : rules.believable_until - below(20);
            by_time.emplace(at,
                            row(rules.needs_updated_at() || one_in(2) ? std::optional(at) : std::nullopt));
        }
        Rows rows;
        for (const auto &entry : by_time)
            rows.push_back(entry.second);
        return rows;
    }

private:
    std::mt19937 engine_;
};

struct Step {
    Rules rules;
    Rows rows;
    Versions before;
    Versions after;
};

void for_every_run(void (*check)(const Step &)) {
    for (unsigned seed = 0; seed < series_count; seed++) {
        Dice dice(seed);
        Step step{dice.rules(20), {}, {}, {}};
        for (int i = 0; i < runs_per_series; i++) {
            Time advance = dice.below(10);
            step.rules.run_time += advance;
            step.rules.believable_until += advance;
            if (dice.one_in(5))
                step.rules = dice.rules(step.rules.run_time);
            step.rows = dice.rows(step.rules);
            step.before = step.after;
            step.after = run(step.rules, step.before, step.rows);
            check(step);
            ASSERT_FALSE(testing::Test::HasFailure())
                << "seed " << seed << ", strategy " << static_cast<int>(step.rules.strategy) << ", run at "
                << step.rules.run_time << " of " << testing::PrintToString(step.rows) << " on "
                << testing::PrintToString(step.before);
        }
    }
}

TEST(EveryRun, LeavesPeriodsThatRunForwardsAndDoNotOverlap) {
    for_every_run([](const Step &step) {
        for (size_t i = 0; i < step.after.size(); i++) {
            Time end = step.after[i].valid_to.value_or(mistyped_year);
            ASSERT_LT(step.after[i].valid_from, end);
            ASSERT_TRUE(i + 1 == step.after.size() || end <= step.after[i + 1].valid_from);
        }
    });
}

TEST(EveryRun, OnlyClosesAndAppends) {
    for_every_run([](const Step &step) {
        ASSERT_GE(step.after.size(), step.before.size());
        for (size_t i = 0; i < step.before.size(); i++) {
            Version expected = step.before[i];
            if (!expected.valid_to)
                expected.valid_to = step.after[i].valid_to;
            ASSERT_EQ(step.after[i], expected);
        }
    });
}

TEST(EveryRun, LeavesNoGapWithoutADeletion) {
    for_every_run([](const Step &step) {
        bool may_close = step.rows.empty() && step.rules.deletes_missing_keys();
        for (const Row &row : step.rows)
            may_close |= row.deleted;
        if (step.before.empty() || step.before.back().valid_to ||
            (may_close && step.rules.hard_deletes != HardDeletes::new_record))
            return;
        ASSERT_FALSE(step.after.back().valid_to);
        for (size_t i = step.before.size(); i < step.after.size(); i++)
            ASSERT_EQ(step.after[i - 1].valid_to, step.after[i].valid_from);
    });
}

TEST(EveryRun, WritesNothingWhenRepeatedLater) {
    for_every_run([](const Step &step) {
        if (step.rules.is_log())
            return; // its events are remembered, and never come again
        Rules later = step.rules;
        later.run_time += 3;
        later.believable_until += 3;
        ASSERT_EQ(run(later, step.after, step.rows), step.after);
    });
}

TEST(EveryLog, GivesOneHistoryHoweverItIsCut) {
    for (unsigned seed = 0; seed < series_count; seed++) {
        Dice dice(seed);
        Rules rules = dice.rules(100);
        rules.on_duplicate = OnDuplicate::sequence;
        Rows log;
        Rows batch;
        Versions piecemeal;
        for (Time at = 1; at <= 8; at++) {
            log.push_back(dice.row(at * 10));
            batch.push_back(log.back());
            if (at == 8 || dice.one_in(2))
                piecemeal = run(rules, piecemeal, std::exchange(batch, {}));
        }
        ASSERT_EQ(piecemeal, run(rules, {}, log)) << "seed " << seed;
    }
}

} // namespace
} // namespace scd2::rules
