#include "executor/vm/plan/budget.h"

#include <algorithm>

#include "container/guest_spec.h"

namespace runcell::executor::vm {

std::uint64_t Budget::overhead() const {
    const std::uint64_t fixed_mib = accelerator == Accelerator::kvm ? 96 : 320;
    return (fixed_mib + memory_mib / 32 + (size.grows ? size.cpus - 1 : 0)) * mebibyte;
}

std::uint64_t Budget::reserve() const {
    return (32 + memory_mib / 256) * mebibyte;
}

std::size_t Budget::watched_files() const {
    // A VM that has no limit may yet be given a low one.
    const bool is_unlimited = size.grows && memory_mib >= size.memory_mib;
    return std::min<std::size_t>(8192 + 8 * (is_unlimited ? 2048 : memory_mib), 100'000);
}

Budget budget_for(Accelerator accelerator, const VmSize& size, std::optional<std::uint64_t> limit,
                  std::uint64_t taken_mib) {
    if (!size.grows || !limit) return {accelerator, size, size.memory_mib};
    return {accelerator, size, std::min(std::max(mib_needed_for(*limit), taken_mib), size.memory_mib)};
}

oci::Resources host_resources(oci::Resources resources, const Budget& budget) {
    const auto add_overhead = [&](std::optional<std::int64_t>& limit) {
        const auto overhead = static_cast<std::int64_t>(budget.overhead());
        if (limit && *limit > 0) limit = std::min(*limit, INT64_MAX - overhead) + overhead;
    };
    if (const auto limit = memory_limit(resources))
        resources.memory.limit = std::min<std::uint64_t>(*limit, INT64_MAX);
    add_overhead(resources.memory.limit);
    add_overhead(resources.memory.swap);
    resources.memory.check_before_update = false;
    resources.devices.clear();
    resources.pids_limit.reset();
    std::erase_if(resources.unified,
                  [](const auto& entry) { return container::is_limited_in_guest(entry.first); });
    return resources;
}

oci::Resources member_host_resources(const oci::Resources& resources) {
    oci::Resources limits{.cpu = {.cpus = resources.cpu.cpus, .mems = resources.cpu.mems}};
    if (memory_limit(resources)) limits.memory.limit = member_host_memory;
    return limits;
}

}  // namespace runcell::executor::vm
