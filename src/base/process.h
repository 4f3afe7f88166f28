// The one place that forks, and handles on processes that a reused pid cannot fool.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/channel.h"
#include "base/fd.h"

namespace runcell {

class Process {
public:
    Process() = default;
    Process(pid_t pid, Fd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}

    static std::optional<Process> open(pid_t pid);

    pid_t pid() const { return pid_; }
    const Fd& pidfd() const { return pidfd_; }  // Readable once the process has ended.

    Process share() const { return {pid_, duplicate(pidfd_.get())}; }

    bool signal(int number) const;  // False if it is gone.
    bool wait_for_exit(Timeout timeout = {}) const;

    // For a child: waits, and returns its exit code, or 128 plus the signal that killed it.
    int reap() const;
    int peek_status() const;  // The same, but leaves the zombie for whoever inherits it.

private:
    pid_t pid_ = 0;
    Fd pidfd_;
};

int shell_status(int wait_status);

struct SpawnOptions {
    std::uint64_t clone_flags = 0;  // New namespaces, CLONE_PARENT and the like.
    int cgroup = -1;                // A cgroup v2 folder to be born in.
};

// Runs `body` in a child, which exits with its result. If `body` throws, the child sends the reason
// through `report`, or logs it when nobody listens there, and exits with 1. Refuses if threads exist.
Process spawn(const SpawnOptions& options, const Channel& report, const std::function<int()>& body);

struct Child {
    Process process;
    Channel channel;
};

// The same, with a new channel between parent and child.
Child spawn(const SpawnOptions& options, const std::function<int(Channel& parent)>& body);

// Runs `step` in a child that shares this process's memory and descriptors, and waits for it. The namespaces
// and credentials that it takes go with it. What it throws is thrown here.
void run_in_shared_child(const std::function<void()>& step);

// Runs `step` in a child that has none of this process's standard streams, and waits for it. Throws why it
// failed.
void run_in_child(const std::function<void()>& step);

// Replaces this process with a program. Throws if it cannot.
[[noreturn]] void execute(const std::string& path, const std::vector<std::string>& arguments,
                          const std::vector<std::string>& environment);

// Runs a program and returns what it printed, on either stream. Throws that if the program fails.
std::string output_of(const std::string& path, const std::vector<std::string>& arguments,
                      const std::vector<std::string>& environment);

std::vector<std::string> current_environment();
std::string environment_variable(const std::string& name);  // Empty if it is not set.

// Where PATH, or the usual system folders if it is not set, has an executable of this name.
std::optional<std::string> find_program(const std::string& name);

}  // namespace runcell
