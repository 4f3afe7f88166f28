#include "executor/vm/oom_witness.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <list>

#include "base/background.h"
#include "base/file.h"

namespace runcell::executor::vm {
namespace {

// The kernel adds a process's share of the limit, in thousandths, to its score. So one that scores 1000
// is chosen before any that scores 0 or less.
class Reprieve {
public:
    explicit Reprieve(pid_t pid) : path_(format("/proc/{}/oom_score_adj", pid)), score_(read_file(path_)) {
        if (parse_number<int>(trim(score_)) > 0) write_setting(path_, "0");
    }
    Reprieve(const Reprieve&) = delete;
    Reprieve& operator=(const Reprieve&) = delete;

    ~Reprieve() {
        const Fd file(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
        [[maybe_unused]] const ssize_t written = ::write(file.get(), score_.data(), score_.size());
    }

private:
    std::string path_, score_;
};

int overrun(const container::Cgroup& cgroup, std::uint64_t limit) {
    ::prctl(PR_SET_NAME, "runcell-oom");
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

void leave_trace(container::Cgroup& cgroup) {
    const Json stats = cgroup.stats();
    const Field memory = Field(stats)["memory"]["usage"];
    const auto limit = memory["limit"].as<std::uint64_t>();
    const std::uint64_t room = limit - std::min(limit, memory["usage"].or_else<std::uint64_t>());
    struct sysinfo host {};
    check(::sysinfo(&host), "read the host's memory");
    if (room > host.totalram * host.mem_unit / 4) return;  // The limit was lifted, or the guest lies.

    std::list<Reprieve> reprieves;
    for (const pid_t pid : cgroup.pids()) reprieves.emplace_back(pid);
    spawn({.cgroup = cgroup.birth_folder()}, Channel(), [&] { return overrun(cgroup, limit); }).reap();
}

}  // namespace

Child spawn_oom_witness(container::Cgroup& cgroup) {
    return spawn({}, [&](Channel& stand_in) {
        go_into_background("runcell-witness", {stand_in.socket().get(), cgroup.birth_folder()});
        char requests[4096];
        while (read_some(stand_in.socket().get(), requests) > 0) {
            try {
                leave_trace(cgroup);
            } catch (const std::exception&) {
                // The VM must not be put at risk, so there is no trace. `events` still reports the kill.
            }
        }
        return 0;
    });
}

}  // namespace runcell::executor::vm
