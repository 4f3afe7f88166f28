#include "executor/vm/plan/sizing.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace runcell::executor::vm {
namespace {

constexpr std::uint64_t smallest_mib = 128;
// A VM costs the host a share of its size, so beside a limit an annotation has only this much to choose from.
constexpr std::uint64_t annotation_allowance_mib = 4096;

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
        const std::string key = format("io.kubernetes.cri.sandbox-{}", name);
        // The quota of a pod that has processors of its own.
        if (spec.annotations.contains(key) && spec.annotations.at(key) == "-1") return std::nullopt;
        const auto number = annotated(spec.annotations, key, 0, INT64_MAX);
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

std::uint64_t most_mib(const VmSettings& settings) {
    return std::min(settings.max_memory_mib, vmm::most_usable_memory / mebibyte);
}

std::optional<std::uint64_t> annotated_mib(const oci::Spec& spec, const VmSettings& settings) {
    return annotated(spec.annotations, "runcell.memory-mib", smallest_mib, most_mib(settings));
}

std::optional<std::uint64_t> annotated_cpus(const oci::Spec& spec, const VmSettings& settings) {
    return annotated(spec.annotations, "runcell.cpus", 1, settings.max_cpus);
}

std::optional<std::uint64_t> usual_mib(const oci::Spec& spec, const VmSettings& settings) {
    const auto chosen = annotated_mib(spec, settings);
    return chosen ? chosen : settings.memory_mib;
}

bool has_cpuset(const oci::Resources& resources) {
    return !resources.cpu.cpus.empty() || resources.unified.contains("cpuset.cpus");
}

}  // namespace

std::uint64_t VmSize::ram_bytes() const {
    // The offer can be a fraction of a MiB more.
    return grows ? vmm::memory_to_provide((memory_mib + 1) * mebibyte, cpus) : memory_mib * mebibyte;
}

std::uint64_t mib_needed_for(std::uint64_t limit) {
    const std::uint64_t limit_mib = limit / mebibyte + (limit % mebibyte != 0 ? 1 : 0);
    return limit_mib + limit_mib / 32 + 64;
}

std::optional<std::uint64_t> memory_limit(const oci::Resources& resources) {
    const auto unified = resources.unified.find("memory.max");
    if (unified != resources.unified.end()) return parse_number<std::uint64_t>(trim(unified->second));
    const std::int64_t limit = resources.memory.limit.value_or(-1);
    return limit > 0 ? std::optional<std::uint64_t>(limit) : std::nullopt;
}

std::optional<std::uint64_t> pod_memory_limit(const oci::Spec& spec) {
    return memory_limit(spec.resources) ? std::nullopt : memory_limit(resources_to_hold(spec));
}

VmSize size_for(const oci::Spec& spec, const VmSettings& settings, const HostSize& host) {
    const std::uint64_t mib = std::max(usual_mib(spec, settings).value_or(0), host.memory_bytes / mebibyte);
    const unsigned cpus = std::min(std::max(settings.cpus.value_or(1), host.cpus), settings.max_cpus);
    return {.memory_mib = std::min(mib, most_mib(settings)),
            .cpus = static_cast<unsigned>(annotated_cpus(spec, settings).value_or(cpus)),
            .grows = true};
}

protocol::MachineOffer offer_for(const oci::Spec& spec, const VmSettings& settings, const VmSize& size,
                                 const HostSize& allowed) {
    if (!size.grows) return {};
    const bool has_hosts_memory = size.memory_mib == allowed.memory_bytes / mebibyte;
    const std::uint64_t most_memory = has_hosts_memory ? allowed.memory_bytes : size.memory_mib * mebibyte;
    const auto usual = usual_mib(spec, settings);
    const auto exact = annotated_cpus(spec, settings);
    const std::uint64_t most_cpus = exact.value_or(
        has_cpuset(spec.resources) ? allowed.cpus : std::max(allowed.cpus, settings.cpus.value_or(1)));
    return {.usual_memory = usual ? *usual * mebibyte : most_memory,
            .most_memory = most_memory,
            .usual_cpus = exact ? size.cpus : settings.cpus.value_or(size.cpus),
            .most_cpus = static_cast<std::uint32_t>(std::min<std::uint64_t>(most_cpus, size.cpus))};
}

VmSize shown_at_first(const oci::Spec& spec, const VmSettings& settings, const VmSize& size,
                      const HostSize& host) {
    if (!size.grows) return size;
    const auto listed = static_cast<unsigned>(oci::parse_cpu_list(spec.resources.cpu.cpus).size());
    const protocol::MachineOffer offer =
        offer_for(spec, settings, size, {host.memory_bytes, listed != 0 ? listed : host.cpus});
    const std::uint64_t memory = std::max(offer.usual_memory, memory_limit(spec.resources).value_or(0));
    const std::uint64_t cpus = std::max<std::uint64_t>(
        offer.usual_cpus,
        usable_cpus({.quota = spec.resources.cpu.quota, .period = spec.resources.cpu.period}).value_or(0));
    return {std::min(memory, offer.most_memory) / mebibyte,
            static_cast<unsigned>(std::min<std::uint64_t>(cpus, offer.most_cpus))};
}

bool changes_cpu_offer(const oci::Resources& resources, const Annotations& annotations) {
    return has_cpuset(resources) && !annotations.contains("runcell.cpus");
}

VmSize fixed_size_for(const oci::Spec& spec, const VmSettings& settings, const HostSize& host) {
    constexpr std::uint64_t unlimited_mib = 2048;
    const oci::Resources resources = resources_to_hold(spec);
    const std::optional<std::uint64_t> limit = memory_limit(resources);
    const std::uint64_t needed = limit ? mib_needed_for(std::min(*limit, host.memory_bytes)) : 0;
    const std::uint64_t asked =
        annotated_mib(spec, settings)
            .value_or(limit ? smallest_mib : settings.memory_mib.value_or(unlimited_mib));
    if (const auto own = memory_limit(spec.resources))
        check_annotation_allowed(spec.annotations, *own, settings);
    const std::optional<std::uint64_t> usable = usable_cpus(resources.cpu);
    const std::uint64_t cpus =
        annotated_cpus(spec, settings)
            .value_or(usable ? std::min<std::uint64_t>(*usable, host.cpus) : settings.cpus.value_or(1));
    // Sizes come in a few classes, so that a few templates serve every container.
    return {std::min(std::bit_ceil(std::max(asked, needed)), most_mib(settings)),
            static_cast<unsigned>(std::clamp<std::uint64_t>(cpus, 1, settings.max_cpus))};
}

void check_annotation_allowed(const Annotations& annotations, std::uint64_t limit,
                              const VmSettings& settings) {
    const std::uint64_t most = std::max(
        {std::bit_ceil(mib_needed_for(limit)), annotation_allowance_mib, settings.memory_mib.value_or(0)});
    if (annotated(annotations, "runcell.memory-mib", 0, UINT64_MAX) <= most) return;
    fail(
        "annotations.runcell.memory-mib: with a memory limit of {} MiB it can be at most {}, since a larger "
        "VM would take more of the host than that limit and the fixed overhead",
        limit / mebibyte, most);
}

void check_fits(const oci::Resources& resources, const VmSize& size,
                std::optional<std::uint64_t> period_in_force) {
    if (size.grows) return;
    constexpr std::string_view cause = "and its kernel, which is not this release's, cannot grow";
    const std::optional<std::uint64_t> limit = memory_limit(resources);
    if (limit && mib_needed_for(*limit) > size.memory_mib) {
        fail("memory.limit: it needs a VM of {} MiB; this one has {}, {}", mib_needed_for(*limit),
             size.memory_mib, cause);
    }
    const std::optional<std::uint64_t> cpus =
        usable_cpus({.quota = resources.cpu.quota,
                     .period = resources.cpu.period ? resources.cpu.period : period_in_force});
    if (cpus > size.cpus) fail("cpu.quota: it needs {} vCPUs; this VM has {}, {}", *cpus, size.cpus, cause);
}

}  // namespace runcell::executor::vm
