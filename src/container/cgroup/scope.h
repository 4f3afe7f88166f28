// A systemd scope that holds a container's cgroup.
#pragma once

#include "base/process.h"
#include "container/cgroup/device_rules.h"

namespace runcell::cgroup {

struct Scope {
    std::string unit;   // "libpod-1234.scope"
    bool user = false;  // It belongs to the user's manager, not the system's.

    // Needed only to start it.
    std::string slice;       // "machine.slice"
    bool oom_group = false;  // An OOM kill takes all its processes.
};

// From a cgroupsPath of the form "slice:prefix:name", or an empty one.
Scope name_scope(const container::CgroupRequest& request);

// Below the manager's own cgroup: "/a.slice/a-b.slice/unit".
std::string scope_path(const Scope& scope);

// What systemd has to know, because it writes these files again whenever it reloads.
struct ScopeLimits {
    Settings settings;
    ReadFile current;
    std::optional<DevicePolicy> v1_devices;
};

// The calls to systemd. They are behind an interface because they need dlopen, and the guest is static.
class ScopeDriver {
public:
    virtual ~ScopeDriver() = default;
    virtual std::string manager_cgroup(bool user) const = 0;
    virtual void start(const Scope& scope, pid_t first_member) const = 0;
    virtual void set_limits(const Scope& scope, const ScopeLimits& limits) const = 0;
    virtual void stop(const Scope& scope) const = 0;  // It may have gone already.
};

// A child that does nothing. A scope cannot start without a process, and ends with its last one.
class Placeholder {
public:
    Placeholder();
    Placeholder(const Placeholder&) = delete;
    Placeholder& operator=(const Placeholder&) = delete;
    ~Placeholder();

    pid_t pid() const { return child_.process.pid(); }

private:
    pid_t owner_;
    Child child_;
};

}  // namespace runcell::cgroup
