#include "base/json.h"

#include "base/field.h"
#include "test/support/scratch.h"

namespace runcell::test {
namespace {

TEST(Json, RoundTripsEveryType) {
    const std::string text =
        R"({"a":[1,-2,18446744073709551615,1.5],"b":"x\n\u0000","c":null,"d":{"e":true}})";
    EXPECT_EQ(Json::parse(text).dump(), text);
}

TEST(Json, AcceptsAByteOrderMarkAndCarriageReturns) {
    EXPECT_EQ(Json::parse("\xef\xbb\xbf{\r\n\"a\": 1\r\n}\r\n").dump(), R"({"a":1})");
}

TEST(Json, SaysWhereItIsMalformed) {
    EXPECT_THAT([] { Json::parse("{\n  \"a\": 1,\n}"); }, FailsWith("line 3, column 1"));
    EXPECT_THAT([] { Json::parse(""); }, FailsWith("premature EOF"));
    EXPECT_THAT([] { Json::parse("{} {}"); }, FailsWith("trailing garbage"));
    EXPECT_THAT([] { Json::parse("\xff\xfe{"); }, FailsWith("UTF-16"));
}

TEST(Json, RefusesDepthAndSizePastTheLimits) {
    const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
    EXPECT_EQ(Json::parse(nested(64)).dump(), nested(64));
    EXPECT_THAT([&] { Json::parse(nested(65)); }, FailsWith("nested deeper than 64"));
    EXPECT_THAT([] { Json::load("/dev/zero"); }, FailsWith("larger than the limit"));
}

TEST(Field, NamesThePathOfABadValue) {
    const Json document = Json::parse(R"({"a":{"b":[{"soft":-1,"name":"x\u0000y"}]}})");
    const Field item = Field(document)["a"]["b"].items().at(0);
    EXPECT_THAT([&] { item["soft"].as<std::uint64_t>(); },
                FailsWith("a.b[0].soft: expected an unsigned 64-bit integer"));
    EXPECT_THAT([&] { item["name"].as<std::string>(); }, FailsWith("a.b[0].name: contains a NUL"));
    EXPECT_THAT([&] { item["soft"]["x"]; }, FailsWith("a.b[0].soft: expected an object"));
}

TEST(Field, TreatsNullAsAbsentAndKeysInAnyCase) {
    const Json document = Json::parse(R"({"gone":null,"HostName":"a","hostname":"b","UID":7})");
    const Field root(document);
    EXPECT_FALSE(root["gone"]["deeper"]);
    EXPECT_EQ(root["hostName"].as<std::string>(), "b");
    EXPECT_EQ(root["uid"].as<int>(), 7);
}

}  // namespace
}  // namespace runcell::test
