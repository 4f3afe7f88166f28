#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/field.h"

namespace runcell::oci {

struct User {
    uid_t uid = 0;
    gid_t gid = 0;
    std::optional<mode_t> umask;
    std::vector<gid_t> additional_gids;
};

// Bit n of each set stands for capability n.
struct Capabilities {
    std::uint64_t bounding = 0, effective = 0, inheritable = 0, permitted = 0, ambient = 0;
    std::vector<std::string> unknown;  // The specification asks for a warning here, not an error.
};

struct Rlimit {
    std::string name;
    int resource = 0;
    rlimit limit{};
};

struct Scheduler {
    std::uint32_t policy = 0;
    std::int32_t nice = 0;
    std::uint32_t priority = 0;
    std::uint64_t flags = 0, runtime = 0, deadline = 0, period = 0;
};

struct IoPriority {
    int scheduling_class = 0;
    int level = 0;
};

struct ConsoleSize {
    std::uint16_t height = 0, width = 0;
};

struct Process {
    bool terminal = false;
    ConsoleSize console_size;
    User user;
    std::vector<std::string> args;
    std::vector<std::string> env;
    std::string cwd;
    Capabilities capabilities;
    std::vector<Rlimit> rlimits;
    bool no_new_privileges = false;
    std::string apparmor_profile;
    std::string selinux_label;
    std::optional<int> oom_score_adj;
    std::optional<Scheduler> scheduler;
    std::optional<IoPriority> io_priority;
    std::vector<unsigned> initial_cpus, final_cpus;  // execCPUAffinity: before and after joining the cgroup.
    bool with_init = false;                          // runcellInit, our own: the command is not pid 1.
};

Process parse_process(const Field& process);

std::vector<std::string> capability_names();

}  // namespace runcell::oci
