#include "executor/vm/host_size.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <array>

#include "base/error.h"

namespace runcell::executor::vm {
namespace {

std::uint64_t total_memory() {
    struct sysinfo host {};
    check(::sysinfo(&host), "read the host's memory");
    return host.totalram * host.mem_unit;
}

}  // namespace

HostSize size_of_host() {
    return {total_memory(), static_cast<unsigned>(::get_nprocs())};
}

HostSize size_allowed_to(pid_t process) {
    std::array<cpu_set_t, 8192 / CPU_SETSIZE> allowed{};
    check(::sched_getaffinity(process, sizeof allowed, allowed.data()), "read the container's CPUs");
    return {total_memory(), static_cast<unsigned>(CPU_COUNT_S(sizeof allowed, allowed.data()))};
}

}  // namespace runcell::executor::vm
