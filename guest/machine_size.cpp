#include "guest/machine_size.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/units.h"
#include "container/cgroup/folders.h"

namespace runcell::guest {
namespace {

struct Limits {  // 0 for none.
    std::uint64_t memory = 0;
    std::uint64_t cpus = 0;
};

Limits limits_of(const container::Cgroup& cgroup, const protocol::MachineOffer& offer) {
    const cgroup::Folders folders{cgroup.hierarchies()};
    const std::uint64_t memory = folders.read_number("memory.max").value();
    const std::vector<std::string> bandwidth = split(trim(folders.read("cpu.max").value()), ' ');
    const auto quota = parse_number<std::uint64_t>(bandwidth.at(0));
    return {memory == UINT64_MAX ? 0 : std::min(memory, offer.most_memory),
            quota ? (*quota - 1) / parse_number<std::uint64_t>(bandwidth.at(1)).value() + 1 : 0};
}

// With room for what the kernel keeps free and charges to nobody, but not more than the host's cgroup allows.
std::uint64_t with_kernels_share(std::uint64_t limit, unsigned cpus) {
    return limit + limit / 128 + 56 * mebibyte + cpus * mebibyte / 2;
}

std::uint64_t raise_usual(std::uint64_t usual, std::uint64_t needed, std::uint64_t most) {
    return std::min(std::max(usual, needed), most);
}

}  // namespace

MachineSize::MachineSize()
    : memory_promise_(open_if_exists("/sys/module/growing_memory/parameters/promise", O_WRONLY)),
      cpus_promise_(open_if_exists("/sys/module/promised_cpus/parameters/promise", O_WRONLY)) {}

void MachineSize::follow(const container::Cgroup& first,
                         const std::vector<const container::Cgroup*>& members) const {
    if (offer_.most_memory == 0) return;
    const Limits own = limits_of(first, offer_);
    Limits all = own;
    for (const container::Cgroup* member : members) {
        const Limits more = limits_of(*member, offer_);
        all = {all.memory + more.memory, all.cpus + more.cpus};
    }
    // The first container's limits hold for the whole machine.
    const std::uint64_t ceiling =
        own.memory != 0 ? with_kernels_share(own.memory, offer_.most_cpus) : UINT64_MAX;
    const std::uint64_t needed = all.memory != 0 ? with_kernels_share(all.memory, offer_.most_cpus) : 0;
    write_all(memory_promise_.get(),
              format("{} {}", raise_usual(offer_.usual_memory, needed, offer_.most_memory), ceiling));
    const std::uint64_t cpus = raise_usual(offer_.usual_cpus, all.cpus, offer_.most_cpus);
    write_all(cpus_promise_.get(), format("{} {}", cpus, own.cpus != 0 ? std::min(own.cpus, cpus) : cpus));
}

void MachineSize::pin(const container::Cgroup& member, const std::string& cpuset) const {
    if (cpuset.empty()) return;
    const auto wanted = oci::parse_cpu_list(cpuset);
    const auto shown = static_cast<std::size_t>(::get_nprocs());
    const bool has_them = *std::ranges::max_element(wanted) < shown;
    member.update({.cpu = {.cpus = has_them ? cpuset : format("0-{}", std::min(wanted.size(), shown) - 1)}});
}

std::optional<std::uint64_t> MachineSize::added_memory() const {
    if (offer_.most_memory == 0) return std::nullopt;
    struct sysinfo machine {};
    check(::sysinfo(&machine), "read the machine's size");
    const std::string absent = read_file("/sys/module/growing_memory/parameters/absent_pages");
    return machine.totalram * machine.mem_unit -
           parse_number<std::uint64_t>(trim(absent)).value() * ::getpagesize();
}

}  // namespace runcell::guest
