#pragma once

#include <string>

#include "executor/executor.h"
#include "fs/stage/layers.h"
#include "records/store.h"
#include "runtime/handover.h"
#include "settings/settings.h"

namespace runcell::runtime {

struct CreateOptions {
    std::string id;
    std::string bundle;
    Handover handover;
    std::vector<std::string> environment;  // Added to the config's.
    bool no_pivot = false;
    bool new_keyring = true;
    std::optional<std::chrono::nanoseconds> timeout;
    bool ends_with_command = false;
    bool holds_vm = false;  // It is a PodSandbox.
    std::optional<executor::Restoration> restoration;
    Fd secret_proxy;  // For the policy's proxied hosts.
    std::function<void(Json& record)> add_to_record = [](Json&) {};
    // Given those of the staged mounts. It may add stages that serve the config's root, if the runtime has a
    // mount namespace of its own.
    std::function<void(const records::Run&, std::vector<executor::Stage>&)> complete_stages = [](const auto&,
                                                                                                 auto&) {};
};

// If either fails, it leaves no process, mount, cgroup or state.
void create_container(const Settings& settings, const CreateOptions& options);

// Creates and starts. Unless detached, it then waits, deletes the container unless `keep`, and
// returns its exit status.
int run_container(const Settings& settings, const CreateOptions& options, bool keep);

}  // namespace runcell::runtime
