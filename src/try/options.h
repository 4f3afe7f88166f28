#pragma once

#include <chrono>

#include "net/policy/policy.h"

namespace runcell::trying {

struct TryMount {
    enum class Access { read, write, staged };

    std::string source, destination;  // Both absolute.
    Access access = Access::read;
};

struct TrySecret {
    std::string name;
    net::ProxiedHost host;
};

struct TryOptions {
    std::string id;
    std::vector<std::string> command;
    std::vector<std::string> environment;  // Besides the few variables that are always passed on.
    std::optional<std::string> from;       // The run to go on from. Empty for this folder's latest.
    std::optional<std::string> root;       // A folder, or empty for the host's own system.
    std::string image;                     // As the user names it.
    bool pull = false;
    std::vector<TryMount> mounts;
    std::vector<std::string> hide, show;  // Globs, from the current folder.
    net::Policy network;                  // Besides the configuration file's.
    std::vector<TrySecret> secrets;
    std::optional<std::int64_t> memory_bytes, cpu_microseconds;  // The latter in each cpu_period.
    std::optional<std::chrono::nanoseconds> timeout;

    static constexpr std::int64_t cpu_period = 100'000;
};

}  // namespace runcell::trying
