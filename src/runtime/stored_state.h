// state.json: what is known of a container besides what the kernel can be asked.
// A stored format: docs/formats.md describes it, and every later release must read it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/process.h"
#include "executor/executor.h"

namespace runcell::runtime {

// Names one process for good, even after its pid is used again.
struct ProcessMark {
    pid_t pid = 0;
    std::uint64_t start_ticks = 0;

    static ProcessMark of(pid_t pid);
    std::optional<Process> find() const;  // A zombie is found too.
};

struct StoredState {
    static constexpr int format_version = 1;

    std::string id;
    std::string bundle;
    std::string rootfs;
    std::string created;
    std::map<std::string, std::string> annotations;
    bool new_keyring = true;
    Json executor;
    Json cgroup;
    executor::StageStore stages;  // With no folder if it has none.
    Json former_cgroup;           // A holder's, until it can be removed.

    std::string boot_id;                 // The marks mean nothing after a reboot.
    std::optional<ProcessMark> creator;  // Until `create` has finished.
    std::optional<ProcessMark> process;
    std::vector<ProcessMark> helpers;
    std::optional<ProcessMark> supervisor;  // `delete` waits for this one.

    Json to_json() const;
    static StoredState from_json(const Json& document);
};

}  // namespace runcell::runtime
