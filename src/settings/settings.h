// The operator's choices: defaults, then the configuration file, then flags.
#pragma once

#include <optional>
#include <string>

#include "executor/vm/vm_settings.h"
#include "net/policy/policy.h"

namespace runcell {

enum class ExecutorKind { vm, host };
inline constexpr Named<ExecutorKind> executors[] = {{"vm", ExecutorKind::vm}, {"host", ExecutorKind::host}};

struct Settings {
    std::string root;  // Where containers' state is kept.
    ExecutorKind executor = ExecutorKind::vm;
    bool systemd_cgroup = false;
    std::optional<bool> rootless;  // Whether to do without a cgroup that cannot be made.
    executor::vm::VmSettings vm;
    std::optional<net::Policy> policy;
    std::string records;             // Where run records and stages are kept.
    bool records_every_run = false;  // Otherwise only those that have a stage.
};

inline constexpr const char* default_state_root = "/run/runcell";
inline constexpr const char* default_settings_file = "/etc/runcell/config.json";

Settings default_settings();

// `document` has the keys of the configuration file. Unknown ones are refused.
void apply_settings(Settings& settings, const Field& document);
void apply_setting(Settings& settings, std::string_view key, const Field& value);

}  // namespace runcell
