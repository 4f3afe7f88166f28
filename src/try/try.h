// `try`: a bundle made on the spot, in memory, around a command and the current folder.
#pragma once

#include <chrono>

#include "settings/settings.h"

namespace runcell::trying {

struct TryMount {
    enum class Access { read, write, staged };

    std::string source, destination;  // Both absolute.
    Access access = Access::read;
};

struct TryOptions {
    std::string id;
    std::vector<std::string> command;
    std::vector<std::string> environment;  // Besides the few variables that are always passed on.
    std::string root;                      // Empty for the host's own system.
    std::vector<TryMount> mounts;
    std::optional<std::chrono::nanoseconds> timeout;
};

struct TryResult {
    int status = 0;
    Json record;
};

// Returns once the command has ended and its record is complete. The process must be root, at least of a user
// namespace, and is left in a mount namespace of its own.
TryResult run_command(Settings settings, const TryOptions& options);

}  // namespace runcell::trying
