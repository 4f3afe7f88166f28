// Looks names up as any program on the host would, for a policy filter, which is confined and cannot.
#pragma once

#include "base/process.h"
#include "net/policy/packet.h"

namespace runcell::net {

struct Lookup {
    std::string name;
    bool v6 = false;

    void persist(Archive& archive) { archive(name, v6); }
};

struct LookupResult {
    Question::Outcome outcome{};
    std::vector<Address> addresses;

    void persist(Archive& archive) { archive(outcome, addresses); }
};

// It answers each in turn, until its channel is closed.
Child spawn_lookups();

}  // namespace runcell::net
