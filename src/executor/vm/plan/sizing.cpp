#include "executor/vm/plan/sizing.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "container/guest_spec.h"

namespace runcell::executor::vm {
namespace {

constexpr std::uint64_t smallest_mib = 128;
// A VM costs the host a share of its size, so beside a limit an annotation has only this much to choose from.
constexpr std::uint64_t annotation_allowance_mib = 4096;

// The guest's kernel, and its record of each page, come on top of the workload's limit.
std::uint64_t needed_mib(std::uint64_t limit) {
    const std::uint64_t limit_mib = limit / mebibyte + (limit % mebibyte != 0 ? 1 : 0);
    return limit_mib + limit_mib / 32 + 64;
}

std::optional<std::uint64_t> usable_cpus(const oci::Cpu& cpu) {
    std::optional<std::uint64_t> count;
    if (!cpu.cpus.empty()) count = oci::parse_cpu_list(cpu.cpus).size();
    if (const std::int64_t quota = cpu.quota.value_or(-1); quota > 0) {
        count = std::min((quota - 1) / cpu.period.value_or(100'000) + 1, count.value_or(UINT64_MAX));
    }
    return count;
}

// Annotations may come from an image or a pod's author, so they can only choose within bounds.
std::optional<std::uint64_t> annotated(const Annotations& annotations, const std::string& key,
                                       std::uint64_t least, std::uint64_t most) {
    const auto found = annotations.find(key);
    if (found == annotations.end()) return std::nullopt;
    const auto number = parse_number<std::uint64_t>(found->second);
    if (!number || *number < least || *number > most)
        fail("annotations.{}: expected a number from {} to {}", key, least, most);
    return number;
}

// A pod's first container only holds its namespaces. CRI annotates it with the totals of those to come.
oci::Resources resources_to_hold(const oci::Spec& spec) {
    const auto total = [&](std::string_view name) -> std::optional<std::int64_t> {
        const auto number =
            annotated(spec.annotations, format("io.kubernetes.cri.sandbox-{}", name), 0, INT64_MAX);
        return number > 0 ? std::optional<std::int64_t>(number) : std::nullopt;
    };
    oci::Resources resources = spec.resources;
    if (!memory_limit(resources)) resources.memory.limit = total("memory");
    if (resources.cpu.quota <= 0) {
        resources.cpu.quota = total("cpu-quota");
        resources.cpu.period = total("cpu-period");
    }
    return resources;
}

}  // namespace

std::optional<std::uint64_t> memory_limit(const oci::Resources& resources) {
    const auto unified = resources.unified.find("memory.max");
    if (unified != resources.unified.end()) return parse_number<std::uint64_t>(trim(unified->second));
    const std::int64_t limit = resources.memory.limit.value_or(-1);
    return limit > 0 ? std::optional<std::uint64_t>(limit) : std::nullopt;
}

std::optional<std::uint64_t> pod_memory_limit(const oci::Spec& spec) {
    return memory_limit(spec.resources) ? std::nullopt : memory_limit(resources_to_hold(spec));
}

void check_annotation_allowed(const Annotations& annotations, std::uint64_t limit,
                              const VmSettings& settings) {
    const std::uint64_t most =
        std::max({std::bit_ceil(needed_mib(limit)), annotation_allowance_mib, settings.memory_mib});
    if (annotated(annotations, "runcell.memory-mib", 0, UINT64_MAX) <= most) return;
    fail(
        "annotations.runcell.memory-mib: with a memory limit of {} MiB it can be at most {}, since a larger "
        "VM "
        "would take more of the host than that limit and the fixed overhead",
        limit / mebibyte, most);
}

VmSize size_for(const oci::Spec& spec, const VmSettings& settings) {
    const oci::Resources resources = resources_to_hold(spec);
    const std::optional<std::uint64_t> limit = memory_limit(resources);
    const std::uint64_t needed = limit ? needed_mib(*limit) : 0;
    if (needed > settings.max_memory_mib) {
        fail("linux.resources.memory.limit: it needs a VM of {} MiB, and the most allowed is {}", needed,
             settings.max_memory_mib);
    }
    const std::uint64_t asked =
        annotated(spec.annotations, "runcell.memory-mib", smallest_mib, settings.max_memory_mib)
            .value_or(limit ? smallest_mib : settings.memory_mib);
    if (const auto own = memory_limit(spec.resources))
        check_annotation_allowed(spec.annotations, *own, settings);
    const std::uint64_t cpus = annotated(spec.annotations, "runcell.cpus", 1, settings.max_cpus)
                                   .value_or(usable_cpus(resources.cpu).value_or(settings.cpus));
    // Sizes come in a few classes, so that a few templates serve every container.
    return {std::min(std::bit_ceil(std::max(asked, needed)), settings.max_memory_mib),
            static_cast<unsigned>(std::clamp<std::uint64_t>(cpus, 1, settings.max_cpus))};
}

void check_fits(const oci::Resources& resources, const VmSize& size,
                std::optional<std::uint64_t> period_in_force) {
    const std::optional<std::uint64_t> limit = memory_limit(resources);
    if (limit && needed_mib(*limit) > size.memory_mib) {
        fail(
            "memory.limit: it needs a VM of {} MiB, and this one has {}; to leave room, create its first "
            "container with the annotation runcell.memory-mib",
            needed_mib(*limit), size.memory_mib);
    }
    const std::optional<std::uint64_t> cpus =
        usable_cpus({.quota = resources.cpu.quota,
                     .period = resources.cpu.period ? resources.cpu.period : period_in_force});
    if (cpus > size.cpus) {
        fail(
            "cpu.quota: it needs {} vCPUs, and this VM has {}; to leave room, create its first container "
            "with the annotation runcell.cpus",
            *cpus, size.cpus);
    }
}

std::uint64_t host_overhead(const VmSize& size, Accelerator accelerator) {
    return ((accelerator == Accelerator::kvm ? 96 : 320) + size.memory_mib / 32) * mebibyte;
}

std::size_t watched_files(const VmSize& size) {
    return std::min<std::size_t>(8192 + 8 * size.memory_mib, 100'000);
}

std::uint64_t host_reserve(const VmSize& size) {
    return (32 + size.memory_mib / 256) * mebibyte;
}

oci::Resources host_resources(oci::Resources resources, const VmSize& size, Accelerator accelerator) {
    const auto add_overhead = [&](std::optional<std::int64_t>& limit) {
        const auto overhead = static_cast<std::int64_t>(host_overhead(size, accelerator));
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
    oci::Resources limits;
    if (memory_limit(resources)) limits.memory.limit = member_host_memory;
    return limits;
}

}  // namespace runcell::executor::vm
