#include "test/bench/statistics.h"

#include <gtest/gtest.h>

namespace runcell::bench {
namespace {

TEST(Statistics, PercentilesInterpolate) {
    EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 0.5), 2.5);
    EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 1), 4);
}

TEST(Statistics, TwoGroupsAreSplitButOneOutlierIsNot) {
    EXPECT_TRUE(is_split({10, 10, 11, 11, 20, 21, 21}));
    EXPECT_FALSE(is_split({10, 10, 11, 11, 11, 12, 50}));
}

TEST(Statistics, PairingCancelsWhatRoundsShare) {
    const Ratio paired = ratio_of_medians({1, 5, 9, 20, 40}, {2, 10, 18, 40, 80});
    EXPECT_DOUBLE_EQ(paired.low, 0.5);
    EXPECT_DOUBLE_EQ(paired.high, 0.5);
    const Ratio unrelated = ratio_of_medians({1, 5, 9, 20, 40}, {80, 40, 18, 10, 2});
    EXPECT_DOUBLE_EQ(unrelated.value, 0.5);
    EXPECT_LT(unrelated.low, 0.5);
    EXPECT_GT(unrelated.high, 0.5);
}

}  // namespace
}  // namespace runcell::bench
