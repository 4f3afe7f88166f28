#include "executor/vm/control/guest_reports.h"

#include "test/support/scratch.h"

namespace runcell::executor::vm {
namespace {

TEST(GuestReports, StatisticsCarryNothingThatATerminalObeys) {
    EXPECT_EQ(parse_statistics(R"({"a": "\u001b"})").dump(), R"({"a":"\u001B"})");
    for (const char* text : {R"({"a": "\u009b2J"})", "{\"\x9b\": 1}", "[\"\x7f\"]"})
        EXPECT_THAT([&] { parse_statistics(text); }, test::FailsWith("not plain text"));
}

TEST(GuestReports, AProcessHasOneLineWhateverItsName) {
    EXPECT_THAT(table_of({{.command = "a\nroot 1 \x1b[2J"}}), testing::EndsWith(" a\\nroot 1 \\x1b[2J\n"));
}

}  // namespace
}  // namespace runcell::executor::vm
