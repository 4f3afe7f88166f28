#include "base/text.h"

#include <gtest/gtest.h>

#include "base/clock.h"
#include "base/path.h"

namespace runcell::test {
namespace {

TEST(Text, PrintableKeepsLettersAndEscapesControls) {
    EXPECT_EQ(printable("é 日本 🙂"), "é 日本 🙂");
    EXPECT_EQ(printable("a\nb\x1b[2J\x7f"), "a\\nb\\x1b[2J\\x7f");
    EXPECT_EQ(printable("\xc2\x9b\xc0\x80\xff"), "\\xc2\\x9b\\xc0\\x80\\xff");
}

TEST(Path, CleaningNeverClimbsAboveTheRoot) {
    EXPECT_EQ(clean_path("/../a//b/./../c/"), "/a/c");
    EXPECT_EQ(clean_path("../a/../.."), "../..");
    EXPECT_EQ(clean_path(""), ".");
    EXPECT_EQ(parent_path("/a"), "/");
    EXPECT_TRUE(is_within("/proc/sys", "/proc"));
    EXPECT_FALSE(is_within("/process", "/proc"));
}

TEST(Clock, FormatsRfc3339) {
    EXPECT_EQ(format_time(std::chrono::nanoseconds(1709210096000000789)), "2024-02-29T12:34:56.000000789Z");
}

}  // namespace
}  // namespace runcell::test
