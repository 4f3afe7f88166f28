// Looks names up as any program on the host would, for a gate, which is confined and cannot.
#pragma once

#include "base/channel.h"
#include "net/packet.h"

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

// Answers each in turn, until the gate has gone.
void serve_lookups(Channel& gate);

}  // namespace runcell::net
