// The tables of iptables-legacy, ip6tables-legacy and arptables-legacy, which announce no changes.
#pragma once

#include <array>
#include <string>

#include "base/fd.h"

namespace runcell::net {

class LegacyTables {
public:
    LegacyTables();  // Of this process's network namespace. Nothing is opened by path afterwards.

    // Whether a chain has a rule, other than for Docker's resolver, or does not accept by default.
    bool have_rules() const;

private:
    std::array<Fd, 3> names_;  // Each is empty if its module had not been loaded.
};

}  // namespace runcell::net
