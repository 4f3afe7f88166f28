#pragma once

#include "try/root.h"

namespace runcell::trying {

inline constexpr const char* hostname = "runcell";
inline constexpr const char *git_configuration_file = "gitconfig",
                            *authorities_file = "ca-certificates.crt";  // Extras.

struct ConfigPlan {
    const TryOptions& options;
    const Project& project;
    const TryRoot& root;
    std::vector<std::string> image_environment;
    std::vector<std::string>
        concealed;             // The host's paths. They are masked wherever a plain mount would show them.
    bool has_network = false;  // If so, it asks for the host's.
    bool has_git_identity = false;
    bool limits_by_cgroup = true;
};

Json make_config(const ConfigPlan& plan);

}  // namespace runcell::trying
