#include "container/cgroup/members.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/process_status.h"

namespace runcell::cgroup {
namespace {

using namespace std::chrono_literals;

class Deadline {
public:
    explicit Deadline(std::chrono::milliseconds limit) : end_(Clock::now() + limit) {}

    bool passed() const { return Clock::now() >= end_; }
    std::chrono::milliseconds left() const {
        return std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(end_ - Clock::now()));
    }

    // For a change that the kernel does not announce. Each pause is longer than the last.
    void pause() {
        ::usleep(pause_microseconds_);
        pause_microseconds_ = std::min(2 * pause_microseconds_, 20'000U);
    }

private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point end_;
    unsigned pause_microseconds_ = 50;
};

std::vector<pid_t> nested_members(const std::string& top) {
    std::vector<pid_t> pids;
    for (const std::string& folder : subtree(top)) {
        for (const pid_t pid : own_members(folder)) pids.push_back(pid);
    }
    return pids;
}

bool freeze_v1(const std::string& folder, Deadline deadline) {
    for (; !deadline.passed(); deadline.pause()) {
        write_setting(folder + "/freezer.state", "FROZEN");  // Again, for tasks forked since.
        if (read_control(folder, "freezer.state") == "FROZEN") return true;
    }
    return false;
}

// Before Linux 6.12.2, KVM puts a kernel thread in its VM's cgroup, which then never reports itself frozen.
// A thread that has been told to freeze can sleep interruptibly nowhere else, so its state shows as much.
bool awaits_only_kernel_threads(const std::string& top) {
    bool found = false;
    for (const std::string& folder : subtree(top)) {
        for (const std::string& line : split(read_control(folder, "cgroup.threads").value_or(""), '\n')) {
            const pid_t thread = parse_number<pid_t>(line).value_or(0);  // 0 outside our pid namespace.
            const std::optional<ProcessStatus> status = read_process_status(thread);
            if (thread == 0 || (status && status->is_kernel_thread)) {
                found = true;
            } else if (status && std::string_view("STtZX").find(status->state) == std::string_view::npos) {
                return false;
            }
        }
    }
    return found;
}

bool freeze_v2(const std::string& folder, const Deadline& deadline) {
    constexpr int look_again_ms = 10;
    const Fd events = open_file(folder + "/cgroup.events", O_RDONLY);
    write_setting(folder + "/cgroup.freeze", "1");
    for (;;) {
        check(::lseek(events.get(), 0, SEEK_SET), "rewind cgroup.events in", folder);
        if (keyed_number(read_to_end(events.get()), "frozen") == 1) return true;
        if (deadline.passed()) return false;
        pollfd change{.fd = events.get(), .events = POLLPRI};
        const int ready =
            check(uninterrupted([&] { return ::poll(&change, 1, look_again_ms); }), "wait for", folder);
        if (ready == 0 && awaits_only_kernel_threads(folder)) return true;
    }
}

bool try_to_freeze(const Folders& folders, std::chrono::milliseconds limit) {
    if (const std::string* folder = folders.v1("freezer")) return freeze_v1(*folder, Deadline(limit));
    if (const std::string* folder = folders.v2()) return freeze_v2(*folder, Deadline(limit));
    fail("the container has no cgroup that can be frozen");
}

bool is_gone(const SystemError& error) {
    return error.code() == ENOENT || error.code() == ENODEV;
}

// False if there is no such file, or no longer.
bool write_if_present(const std::string& path, std::string_view value) try {
    write_setting(path, value);
    return true;
} catch (const SystemError& error) {
    if (is_gone(error)) return false;
    throw;
}

// v1 holds a frozen task even against SIGKILL, and the workload may have frozen cgroups of its own.
void thaw_v1_subtree(const Folders& folders) {
    const std::string* top = folders.v1("freezer");
    if (top == nullptr) return;
    for (const std::string& folder : subtree(*top)) write_if_present(folder + "/freezer.state", "THAWED");
}

void best_effort(std::invocable auto step) {
    try {
        step();
    } catch (const std::exception& error) {
        log::debug(error.what());
    }
}

// False if it is busy.
bool remove_folder(const std::string& folder) {
    if (::rmdir(folder.c_str()) == 0 || errno == ENOENT || errno == ENODEV) return true;
    const int code = errno;
    if (code == EBUSY) return false;
    // A read-only mount answers before it looks for the name.
    if (!exists(folder)) return true;
    throw SystemError(code, "remove cgroup", folder);
}

bool remove_subtree(const Hierarchy& hierarchy) {
    if (remove_folder(hierarchy.path)) return true;
    const std::vector<std::string> folders = subtree(hierarchy.path);
    return std::all_of(folders.rbegin(), folders.rend(), remove_folder);
}

}  // namespace

std::vector<pid_t> own_members(const std::string& folder) {
    std::vector<pid_t> pids;
    for (const std::string& line : split(read_control(folder, "cgroup.procs").value_or(""), '\n')) {
        if (const pid_t pid = parse_number<pid_t>(line).value_or(0); pid > 0) pids.push_back(pid);
    }
    return pids;
}

std::vector<pid_t> members(const Folders& folders) {
    if (folders.all.empty()) return {};
    const std::string* folder = folders.v1("freezer");
    if (folder == nullptr) folder = folders.v2();
    std::vector<pid_t> pids = nested_members(folder != nullptr ? *folder : folders.all[0].path);
    std::ranges::sort(pids);
    pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
    return pids;
}

void refuse_if_occupied(const Hierarchy& hierarchy) {
    const bool occupied =
        is_v2(hierarchy)
            ? keyed_number(read_control(hierarchy.path, "cgroup.events").value_or(""), "populated") == 1
            : !nested_members(hierarchy.path).empty();
    if (occupied) fail("container's cgroup is not empty: {} already has processes", hierarchy.path);
}

void refuse_if_frozen(const Folders& folders) {
    const std::string* v1 = folders.v1("freezer");
    if (v1 != nullptr && is_frozen(folders))
        fail("container's cgroup unexpectedly frozen: {} is frozen", *v1);
    const std::string* v2 = folders.v2();
    if (v2 != nullptr && keyed_number(read_control(*v2, "cgroup.events").value_or(""), "frozen") == 1) {
        fail("container's cgroup unexpectedly frozen: {} is frozen", *v2);
    }
}

std::string joinable_folder(const std::string& folder, pid_t init) {
    if (read_control(folder, "cgroup.subtree_control").value_or("").empty()) return folder;
    std::string chosen = folder;
    pid_t lowest = std::numeric_limits<pid_t>::max();
    for (const std::string& nested : subtree(folder)) {
        for (const pid_t pid : own_members(nested)) {
            if (pid == init) return nested;
            if (pid > lowest) continue;
            lowest = pid;
            chosen = nested;
        }
    }
    return chosen;
}

bool is_frozen(const Folders& folders) {
    if (const std::string* folder = folders.v1("freezer")) {
        return read_control(*folder, "freezer.state").value_or("THAWED") != "THAWED";
    }
    const std::string* folder = folders.v2();
    return folder != nullptr && read_control(*folder, "cgroup.freeze") == "1";
}

void freeze(const Folders& folders) {
    if (try_to_freeze(folders, 10s)) return;
    thaw(folders);
    fail("the container's processes did not all freeze in time");
}

void thaw(const Folders& folders) {
    if (const std::string* v1 = folders.v1("freezer")) {
        write_if_present(*v1 + "/freezer.state", "THAWED");
    } else if (const std::string* v2 = folders.v2()) {
        write_if_present(*v2 + "/cgroup.freeze", "0");
    }
}

TemporaryFreeze::TemporaryFreeze(const Folders& folders)
    : folders_(folders), was_frozen_(is_frozen(folders)) {
    if (!was_frozen_) best_effort([&] { try_to_freeze(folders, 1s); });
}

TemporaryFreeze::~TemporaryFreeze() {
    if (!was_frozen_) best_effort([&] { thaw(folders_); });
}

void signal_members(const Folders& folders, int signal) {
    const std::string* v2 = folders.v2();
    if (signal != SIGKILL || v2 == nullptr || !write_if_present(*v2 + "/cgroup.kill", "1")) {
        // Frozen, they can neither fork nor end and give up their pids.
        const TemporaryFreeze frozen_meanwhile(folders);
        for (const pid_t pid : members(folders)) {
            if (::kill(pid, signal) < 0 && errno != ESRCH)
                throw SystemError(errno, "signal a process in the cgroup");
        }
    }
    if (signal == SIGKILL) thaw_v1_subtree(folders);
}

void remove_folders(const Folders& folders) {
    Folders busy = folders;
    std::erase_if(busy.all, [](const Hierarchy& hierarchy) { return remove_folder(hierarchy.path); });
    for (Deadline deadline(10s); !busy.all.empty();) {
        if (deadline.passed()) throw SystemError(EBUSY, "remove cgroup", busy.all[0].path);
        signal_members(busy, SIGKILL);
        const std::vector<pid_t> dying = members(busy);
        for (const pid_t pid : dying) {
            if (const std::optional<Process> process = Process::open(pid))
                process->wait_for_exit(deadline.left());
        }
        const std::size_t removed = std::erase_if(busy.all, remove_subtree);
        // A task that is far into its exit is no longer listed, yet still counts.
        if (removed == 0) deadline.pause();
    }
}

}  // namespace runcell::cgroup
