#pragma once

#include <set>
#include <string>

#include "base/fd.h"

namespace runcell::net {

// A file with a line for each different destination, up to a limit: a kind, a space, and the destination.
class DestinationLog {
public:
    static constexpr std::size_t limit = 256;

    explicit DestinationLog(Fd file) : file_(std::move(file)) {}

    void note(std::string_view kind, std::string_view destination);

private:
    Fd file_;
    std::set<std::string> noted_;
};

}  // namespace runcell::net
