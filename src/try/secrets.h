// The values of `--secret`, on their way from the caller's variables to the proxy.
#pragma once

#include "base/fd.h"
#include "try/options.h"

namespace runcell::trying {

struct HeldSecrets {
    Fd values;          // This process never reads it.
    std::string proxy;  // The program.
};

// Starts this program again without those variables, so that neither `ps` nor any child of it, such as the
// monitor, has them. Returns in that and in each later start.
HeldSecrets hold_secrets_apart(const TryOptions& options, char** argv);

std::string placeholder_for(const std::string& name);

struct RunningProxy {
    Fd socket;
    std::string authorities;  // As PEM: the run's own, and those that the caller trusts.
};

// Adds the secrets' hosts to the policy.
RunningProxy start_proxy(HeldSecrets held, const std::vector<TrySecret>& secrets, net::Policy& policy);

}  // namespace runcell::trying
