// The operator's choices: defaults, then the configuration file, then flags.
#pragma once

#include <optional>
#include <string>

#include "executor/vm/vm_settings.h"
#include "net/policy/policy.h"

namespace runcell {

enum class ExecutorKind { vm, host };
inline constexpr Named<ExecutorKind> executors[] = {{"vm", ExecutorKind::vm}, {"host", ExecutorKind::host}};

// Options of `try` by their flags' names, which that command checks.
struct TrySettings {
    std::string origin;                  // For errors.
    std::optional<std::string> profile;  // None for those of every run.
    Json options;
};

struct Settings {
    std::string root;  // Where containers' state is kept.
    ExecutorKind executor = ExecutorKind::vm;
    bool systemd_cgroup = false;
    std::optional<bool> rootless;  // Whether to do without a cgroup that cannot be made.
    executor::vm::VmSettings vm;
    std::optional<net::Policy> policy;
    std::string records;             // Where run records and stages are kept.
    bool records_every_run = false;  // Otherwise only those that have a stage.
    std::vector<TrySettings> try_settings;
};

inline constexpr const char* default_state_root = "/run/runcell";
inline constexpr const char* default_settings_file = "/etc/runcell/config.json";

Settings default_settings();
std::string users_settings_file();                    // Empty if the user has no home.
std::string installed_file(const std::string& name);  // Of those that come with the program.

void refuse_repeated_keys(const Field& object);

// `document` has the keys of the configuration file. Unknown ones are refused.
void apply_settings(Settings& settings, const Field& document);
void apply_setting(Settings& settings, std::string_view key, const Field& value);

}  // namespace runcell
