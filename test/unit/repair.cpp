#include <gtest/gtest.h>

#include "rules/repair.h"

#include <algorithm>
#include <random>
#include <vector>

namespace scd2::rules {
namespace {

constexpr Period removed{0, 0, false, false};
constexpr auto closed = Period::between;

std::vector<Period> repaired(const std::vector<Period> &periods, std::optional<Time> updated_at = {},
                             bool null_key = false) {
    std::vector<Mend> mends;
    mends.reserve(periods.size());
    std::vector<Mend *> pointers(3 * periods.size());
    for (size_t i = 0; i < periods.size(); i++)
        pointers[i] = &mends.emplace_back(Mend{periods[i], updated_at, {static_cast<unsigned>(i)}});
    repair(std::span(pointers).first(mends.size()), null_key, std::span(pointers).subspan(mends.size()));
    std::vector<Period> result(mends.size());
    std::ranges::transform(mends, result.begin(),
                           [](const Mend &mend) { return mend.removal ? removed : mend.mended; });
    return result;
}

TEST(Repair, RemovesWhatWasNeverValid) {
    const Period undated{minus_infinity, infinity, false, true};
    EXPECT_EQ(repaired({closed(2, 2), closed(3, 1), undated}), std::vector(3, removed));
    EXPECT_EQ(repaired({undated}, 5), std::vector{Period{5}});
    EXPECT_EQ(repaired({{1}}, {}, true), std::vector{removed});
}

TEST(Repair, TheLastCopyStays) {
    EXPECT_EQ(repaired({{1}, {1}}), (std::vector{removed, Period{1}}));
}

TEST(Repair, AVersionEndsWhereTheNextStarts) {
    EXPECT_EQ(repaired({{1}, {2}}), (std::vector{closed(1, 2), Period{2}}));
    EXPECT_EQ(repaired({closed(1, 3), {1}, {2}}), (std::vector{closed(1, 2), removed, Period{2}}));
}

TEST(Repair, ALiveKeyStaysLive) {
    EXPECT_EQ(repaired({closed(1, 3), {1}}), (std::vector{closed(1, 3), Period{3}}));
    EXPECT_EQ(repaired({{1}, closed(2, 4)}), (std::vector{Period{4}, closed(2, 4)}));
}

TEST(Repair, LeavesNothingToRepair) {
    std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int round = 0; round < 10'000; round++) {
        std::vector<Period> periods(random() % 6);
        for (Period &period : periods)
            period =
                random() % 3 ? closed(random() % 8, random() % 8) : Period{static_cast<Time>(random() % 8)};
        std::vector<Period> sound = repaired(periods);
        std::erase(sound, removed);
        std::ranges::sort(sound, {}, &Period::start);
        for (size_t i = 0; i < sound.size(); i++)
            ASSERT_TRUE(sound[i].is_sound() && (i == 0 || sound[i - 1].ends_by(sound[i].start)));
        ASSERT_EQ(std::ranges::any_of(sound, &Period::open), std::ranges::any_of(periods, &Period::open));
        ASSERT_EQ(repaired(sound), sound);
    }
}

} // namespace
} // namespace scd2::rules
