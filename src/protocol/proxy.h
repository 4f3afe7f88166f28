// What the proxy that holds a run's secrets is told. Both ends are of one release, and live for one run.
#pragma once

#include <string>
#include <vector>

#include "base/archive.h"

namespace runcell::protocol {

inline constexpr int proxy_channel = 3;  // The descriptor with which it is started.

struct SecretUse {
    std::string name, placeholder;
    std::uint32_t host = 0;  // Among the plan's.

    void persist(Archive& archive) { archive(name, placeholder, host); }
};

// First, with a file that has a JSON object of the values by name. Answered with the run's authority, as PEM.
struct ProxyPlan {
    std::vector<std::string> hosts;  // Each as HOST:PORT.
    std::vector<SecretUse> uses;
    std::string trusted;  // The authorities that a server may be vouched for by, as PEM.

    void persist(Archive& archive) { archive(hosts, uses, trusted); }
};

struct ProxyLogs {};  // Next, with the files of what was refused and what was reached.

// From then on, each with a stream from the workload.
struct ProxyConnection {
    std::uint32_t host = 0;
};

}  // namespace runcell::protocol
