#include "executor/vm/supervisor/oom_events.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <list>

#include "base/background.h"
#include "base/file.h"
#include "base/path.h"
#include "container/cgroup/folders.h"
#include "executor/vm/memory_use.h"

namespace runcell::executor::vm {
namespace {

// The process, or the cgroup, may have gone meanwhile.
void put_back(const std::string& path, const std::string& value) noexcept {
    const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    [[maybe_unused]] const ssize_t written = ::write(file.get(), value.data(), value.size());
}

// The kernel adds a process's share of the limit, in thousandths, to its score. So one that scores 1000
// is chosen before any that scores 0 or less.
class OomShield {
public:
    explicit OomShield(pid_t pid) : path_(format("/proc/{}/oom_score_adj", pid)), score_(read_file(path_)) {
        if (parse_number<int>(trim(score_)) > 0) write_setting(path_, "0");
    }
    OomShield(const OomShield&) = delete;
    OomShield& operator=(const OomShield&) = delete;

    ~OomShield() { put_back(path_, score_); }

private:
    std::string path_, score_;
};

int overrun(const container::Cgroup& cgroup, std::uint64_t limit) {
    write_setting("/proc/self/oom_score_adj", "1000");
    cgroup.enter();
    void* memory =
        ::mmap(nullptr, limit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return 1;
    ::mlock2(memory, limit, MLOCK_ONFAULT);  // Or it would fill the swap first.
    for (std::uint64_t offset = 0; offset < limit; offset += 4096)
        static_cast<volatile char*>(memory)[offset] = 1;
    return 0;
}

// A limit that the VM cannot reach, on a cgroup that has none.
class TemporaryLimit {
public:
    TemporaryLimit(std::string file, std::uint64_t limit)
        : file_(std::move(file)), before_(read_file(file_)) {
        write_setting(file_, std::to_string(limit));
    }
    TemporaryLimit(const TemporaryLimit&) = delete;
    ~TemporaryLimit() { put_back(file_, before_); }

private:
    std::string file_, before_;
};

// The least that the host, or a cgroup above this one, has left. To overrun that would kill others.
std::uint64_t room_around(const std::string& folder, const char* limit_file, bool v2) {
    struct sysinfo host {};
    check(::sysinfo(&host), "read the host's memory");
    std::uint64_t room = host.totalram * host.mem_unit / 4;
    for (std::string above = parent_path(folder); is_within(above, cgroup::mount_root);
         above = parent_path(above)) {
        const auto limit = cgroup::parse_limit(cgroup::read_control(above, limit_file).value_or("max"));
        const std::string counters = cgroup::read_control(above, "memory.stat").value_or("");
        const std::uint64_t used = unreclaimable_memory([&](std::string_view key) {
            return cgroup::keyed_number(counters, format("{}{}", v2 ? "" : "total_", key));
        });
        if (limit) room = std::min(room, *limit - std::min(*limit, used));
    }
    return room;
}

void repeat_kill(const Subject& subject, const VmMemory& memory) {
    container::Cgroup& cgroup = subject.cgroup;
    const cgroup::Folders folders{cgroup.hierarchies()};
    const char* limit_file = folders.pure_v2() ? "memory.max" : "memory.limit_in_bytes";
    const std::string* folder = folders.holding(limit_file);
    if (folder == nullptr) return;

    const Fd lock = lock_memory_limit(subject.folder);
    const Json stats = cgroup.stats();
    const std::uint64_t used = unreclaimable_memory(stats);
    const std::optional<std::uint64_t> own = memory_limit_in(stats);
    const std::uint64_t limit = own.value_or(std::max(memory.guest, used) + memory.overhead);
    if (limit - std::min(limit, used) > room_around(*folder, limit_file, folders.pure_v2())) return;

    std::list<OomShield> shields;
    for (const pid_t pid : cgroup.pids()) shields.emplace_back(pid);
    std::optional<TemporaryLimit> temporary;
    if (!own) temporary.emplace(join_path(*folder, limit_file), limit);
    spawn({.cgroup = cgroup.birth_folder()}, Channel(), [&] { return overrun(cgroup, limit); }).reap();
}

}  // namespace

Fd lock_memory_limit(const Fd& state_folder) {
    Fd file = open_file(oom_file, O_RDONLY, 0, state_folder.get());
    lock_file(file, LOCK_EX, oom_file);
    return file;
}

void repeat_oom_kills(const Subject& subject, const VmMemory& memory, const Fd& stand_in) {
    spawn({}, Channel(), [&] {
        go_into_background("runcell-oom",
                           {stand_in.get(), subject.folder.get(), subject.cgroup.birth_folder()});
        char requests[4096];
        while (read_some(stand_in.get(), requests) > 0) {
            try {
                repeat_kill(subject, memory);
            } catch (const std::exception&) {
                // The VM must not be put at risk, so there is no trace. `events` still reports the kill.
            }
        }
        return 0;
    });
}

}  // namespace runcell::executor::vm
