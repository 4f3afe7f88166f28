#pragma once

namespace runcell::cgroup {

class ScopeDriver;

// For Cgroup::locate and Cgroup::from_json. It loads libsystemd when a scope is first used.
const ScopeDriver* systemd_driver();

}  // namespace runcell::cgroup
