#pragma once

#include <string>

#include "runtime/handover.h"
#include "runtime/settings.h"

namespace runcell::runtime {

struct CreateOptions {
    std::string id;
    std::string bundle;
    Handover handover;
    std::vector<std::string> environment;  // Added to the config's.
    bool no_pivot = false;
    bool new_keyring = true;
};

// If either fails, it leaves no process, mount, cgroup or state.
void create_container(const Settings& settings, const CreateOptions& options);

// Creates and starts. Unless detached, it then waits, deletes the container unless `keep`, and
// returns its exit status.
int run_container(const Settings& settings, const CreateOptions& options, bool keep);

}  // namespace runcell::runtime
