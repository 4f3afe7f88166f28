#include "base/glob.h"

#include "test/support/scratch.h"

namespace runcell {
namespace {

bool covers(const std::string& text, const std::string& path, const std::string& base = "/") {
    const Glob glob = Glob::parse(text, base);
    EXPECT_EQ(Glob::parse(glob.text()), glob);
    return glob.covers(path);
}

TEST(Glob, ANameMatchesAtAnyDepthAndAPathFromItsBase) {
    EXPECT_TRUE(covers("*.db", "/a/b/.c.db", "/elsewhere"));
    EXPECT_TRUE(covers("build/", "/a/build/inner"));
    EXPECT_FALSE(covers("build", "/a/builder"));
    EXPECT_TRUE(covers("a/*.c", "/[base]/a/b.c", "/[base]"));
    EXPECT_FALSE(covers("a/*.c", "/a/b/c.c"));
    EXPECT_FALSE(covers("/a", "/b/a"));
    EXPECT_TRUE(covers("../other", "/other/file", "/here"));
    for (const char* path : {"/a/z", "/a/b/c/z"}) EXPECT_TRUE(covers("a/**/z", path));
    EXPECT_FALSE(covers("a/**", "/a"));
    EXPECT_TRUE(Glob::parse_in("/top", "/top/a", "/top/here").covers("/a"));
}

TEST(Glob, WhatWouldMatchNothingThatWasMeantIsRefused) {
    for (const char* bad : {"", "/", "[a", "a\\", "!a", "*.{c,h}", "../a"})
        EXPECT_THAT([&] { Glob::parse(bad); }, test::FailsWith(format("\"{}\": ", bad)));
}

}  // namespace
}  // namespace runcell
