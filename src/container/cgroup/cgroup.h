#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/field.h"
#include "oci/resources.h"

namespace runcell::cgroup {
class ScopeDriver;
}

namespace runcell::container {

struct CgroupRequest {
    std::string container_id;
    std::string path;       // linux.cgroupsPath, which may be empty.
    bool systemd = false;   // The path is "slice:prefix:name", and systemd makes the cgroup.
    bool rootless = false;  // Do without a cgroup that cannot be made, unless a limit needs it.
};

// A container's cgroup, in every hierarchy that the host has. A default one is no cgroup at all.
class Cgroup {
public:
    struct Hierarchy {
        std::string name;  // Its folder under /sys/fs/cgroup: "cpu,cpuacct", "unified", or "" on pure v2.
        std::string path;  // The container's folder in it.
    };

    Cgroup();
    Cgroup(Cgroup&&) noexcept;
    Cgroup& operator=(Cgroup&&) noexcept;
    ~Cgroup();

    // Works out the paths and changes nothing, so that they can be recorded before they exist.
    // Refuses a cgroup that has processes, so that no record names somebody else's.
    // The host passes cgroup::systemd_driver(), which the static guest cannot link.
    static Cgroup locate(const CgroupRequest& request, const cgroup::ScopeDriver* systemd = nullptr);
    static Cgroup from_json(const Field& recorded, const cgroup::ScopeDriver* systemd = nullptr);
    Json to_json() const;

    const std::vector<Hierarchy>& hierarchies() const;

    // A cgroup that exists below this one, to be joined. Each choice is "PATH", or on v1
    // "CONTROLLER,...:PATH".
    Cgroup below(const std::vector<std::string>& choices) const;

    // Makes the cgroup, with these limits. Refuses one that already has processes or is frozen.
    // If it fails, it undoes its work and this becomes no cgroup at all.
    void create(const oci::Resources& resources);
    // Absent values stay as they are. `then` runs once the new ones hold. If it or any write fails, the
    // limits are put back.
    void update(
        const oci::Resources& resources, const std::function<void()>& then = [] {}) const;

    // A child joins in two steps: it is spawned with birth_folder(), or -1, as SpawnOptions::cgroup,
    // and then calls enter() while it still has its parent's view of /sys/fs/cgroup.
    // If the workload has split its v2 cgroup up, the child goes where `init` is, or else the lowest pid.
    int birth_folder(pid_t init = 0);
    void enter() const;
    void settle();  // Call once a lasting process has joined.

    bool frozen() const;
    void freeze() const;
    void thaw() const;

    std::vector<pid_t> pids() const;    // Nested cgroups included.
    bool holds_only_strangers() const;  // Processes outside this pid namespace, which nothing here can end.
    void signal_all(int signal) const;

    Json stats() const;  // As `runc events --stats` has them under "data".
    std::uint64_t oom_kills() const;

    // Kills what is left, waits for it and removes the folders. Works on a half-made cgroup too.
    void destroy() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace runcell::container
