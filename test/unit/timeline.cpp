// settle(), on timelines written as text: "a1" is value a from time 1, "_2" a gap and "#2" a tombstone.
// A "-" before a boundary drops it, and a "+" adds it.
#include <gtest/gtest.h>

#include "rules/timeline.h"

#include <sstream>
#include <vector>

namespace scd2::rules {
namespace {

// Each version that is left, as "a1-3". A capital is its letter with other untracked values.
std::string settled(const std::string &text, bool later_wins = false) {
    std::vector<Boundary> timeline;
    std::string values;
    std::istringstream words(text);
    for (std::string word; words >> word;) {
        const char edit = word.size() == 3 ? word[0] : ' ';
        const char value = word[word.size() - 2];
        const auto kind = value == '_'   ? Boundary::Kind::gap
                          : value == '#' ? Boundary::Kind::tombstone
                                         : Boundary::Kind::version;
        timeline.push_back({word.back() - '0', kind, static_cast<int>(values.size()), edit == '+',
                            edit == '-' ? Boundary::Fate::dropped : Boundary::Fate::kept});
        values += value;
    }
    settle(
        timeline, [&](int a, int b) { return std::tolower(values[a]) == std::tolower(values[b]); },
        later_wins);

    std::ostringstream out;
    for (const Boundary &boundary : timeline)
        if (boundary.is_kept() && boundary.kind != Boundary::Kind::gap)
            out << (out.tellp() > 0 ? " " : "") << (boundary.kind == Boundary::Kind::tombstone ? "#" : "")
                << values[boundary.values] << boundary.period.start << '-'
                << (boundary.period.open ? "" : std::to_string(boundary.period.end));
    return out.str();
}

TEST(Timeline, AVersionLastsUntilTheNextBoundary) {
    EXPECT_EQ(settled("a1 b2 _3 c4"), "a1-2 b2-3 c4-");
    EXPECT_EQ(settled("a1 -b2 c3"), "a1-3 c3-");
    EXPECT_EQ(settled("a1 -b2"), "a1-");
    EXPECT_EQ(settled("a1 -_2"), "a1-");
    EXPECT_EQ(settled("a1 +b2 c3"), "a1-2 b2-3 c3-");
}

TEST(Timeline, OnlyNewNeighboursMerge) {
    EXPECT_EQ(settled("a1 -b2 a3 _4"), "a1-4");
    EXPECT_EQ(settled("a1 -_2 a3 a4"), "a1-4 a4-");
    EXPECT_EQ(settled("a1 a2 -b3"), "a1-2 a2-");
    EXPECT_EQ(settled("a1 +a2 a3"), "a1-3 a3-");
    EXPECT_EQ(settled("a1 +b2 b3"), "a1-2 b2-");
}

TEST(Timeline, AMergeKeepsEitherSidesValues) {
    EXPECT_EQ(settled("a1 -b2 A3"), "a1-");
    EXPECT_EQ(settled("a1 -b2 A3", true), "A1-");
}

TEST(Timeline, ADeletionNeedsALiveVersion) {
    EXPECT_EQ(settled("-a1 #2 b3"), "b3-");
    EXPECT_EQ(settled("a1 #2 -b3 #4"), "a1-2 ##2-");
    EXPECT_EQ(settled("a1 #2 -b3 _4"), "a1-2 ##2-");
    EXPECT_EQ(settled("a1 _2 -b3 #4 c5"), "a1-2 c5-");
    EXPECT_EQ(settled("a1 +_2 _3 b4"), "a1-2 b4-");
}

TEST(Timeline, ATombstoneTakesTheValuesOfItsNewPredecessor) {
    EXPECT_EQ(settled("a1 -b2 #3"), "a1-3 #a3-");
    EXPECT_EQ(settled("a1 +b2 #3"), "a1-2 b2-3 #b3-");
}

} // namespace
} // namespace scd2::rules
