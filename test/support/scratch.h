#pragma once

#include <gmock/gmock.h>

#include <string>

#include "base/fd.h"

namespace runcell::test {

// A temporary folder that goes with this object. Removal never crosses a mount.
class Scratch {
public:
    Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    const std::string& path() const { return path_; }
    std::string operator/(const std::string& name) const { return path_ + '/' + name; }
    Fd open() const;
    void write(const std::string& name, std::string_view contents) const;

private:
    std::string path_;
};

// EXPECT_THAT([&] { ... }, FailsWith("part of the message"))
inline auto FailsWith(const std::string& text) {
    return testing::ThrowsMessage<std::exception>(testing::HasSubstr(text));
}

}  // namespace runcell::test
