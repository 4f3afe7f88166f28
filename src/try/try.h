// `try`: a bundle made on the spot, in memory, around a command and the current folder.
#pragma once

#include "settings/settings.h"
#include "try/options.h"
#include "try/secrets.h"

namespace runcell::trying {

// What was got ready while the process was still the user's own.
struct Preparations {
    std::string image_id;
    std::optional<HeldSecrets> secrets;
};

struct TryResult {
    int status = 0;
    Json record;
    std::vector<std::string> said_to_be_hidden;
};

// Returns once the command has ended and its record is complete. The process must be root, at least of a user
// namespace, and is left in a mount namespace of its own.
TryResult run_command(Settings settings, const TryOptions& options, Preparations preparations);

}  // namespace runcell::trying
