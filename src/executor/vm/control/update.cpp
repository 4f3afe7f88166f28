#include "executor/vm/control/update.h"

#include <thread>

#include "base/log.h"
#include "container/cgroup/folders.h"
#include "executor/vm/control/guest_reports.h"
#include "executor/vm/host_size.h"
#include "executor/vm/launch/pod_cpus.h"
#include "executor/vm/memory_use.h"
#include "executor/vm/plan/guest_config.h"
#include "executor/vm/supervisor/oom_events.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono_literals;

void update_guest(const Update& update, const Json& resources, unsigned most_cpus = 0,
                  const std::string& cpuset = {}) {
    update.link.deliver(protocol::UpdateResources{update.subject.id, resources_for_guest(resources).dump(),
                                                  most_cpus, cpuset},
                        update.is_vm_paused);
}

Json ask_for_statistics(const Update& update) {
    return parse_statistics(update.link.ask_guest<std::string>(protocol::ReadStats{update.subject.id}));
}

void set_guest_memory(const Update& update, std::optional<std::uint64_t> limit) {
    update_guest(update,
                 Json::object({{"memory", Json::object({{"limit", limit ? Json(*limit) : Json(-1)}})}}));
}

// The guest's kernel reports its free pages in rounds, two seconds apart.
void await_return_of_memory(const Update& update, std::uint64_t most) {
    using Clock = std::chrono::steady_clock;
    std::uint64_t lowest = UINT64_MAX;
    for (Clock::time_point deadline;; std::this_thread::sleep_for(100ms)) {
        const std::uint64_t held = unreclaimable_memory(update.subject.cgroup.stats());
        if (held <= most) return;
        if (held + mebibyte < lowest) {
            lowest = held;
            deadline = Clock::now() + update.link.timeout();
        }
        if (Clock::now() > deadline) {
            fail("linux.resources.memory.limit: the VM still holds {} MiB more than that allows",
                 (held - most) / mebibyte + 1);
        }
    }
}

// The host's kernel would kill the whole VM for what the guest has freed and not yet given back.
void lower_memory(const Update& update, const oci::Memory& on_host, const Budget& budget,
                  const std::function<void()>& finish) {
    const oci::Resources wanted = oci::parse_resources(Field(update.resources));
    const std::uint64_t limit = memory_limit(wanted).value();
    const Json before = ask_for_statistics(update);
    // As under runc: a host with cgroup v2 kills what does not fit, and one with v1 refuses the limit.
    const std::uint64_t used =
        wanted.memory.check_before_update ? Field(before)["memory"]["usage"]["usage"].or_else<std::uint64_t>()
        : cgroup::Folders{update.subject.cgroup.hierarchies()}.pure_v2() ? 0
                                                                         : unreclaimable_memory(before);
    if (used > limit) fail("linux.resources.memory.limit: {} bytes is less than the {} in use", limit, used);

    set_guest_memory(update, limit);
    try {
        await_return_of_memory(update, on_host.limit.value() - budget.reserve());
        update.subject.cgroup.update({.memory = on_host}, finish);
    } catch (const std::exception&) {
        try {
            set_guest_memory(update, memory_limit_in(before));
        } catch (const std::exception& error) {
            log::warning(format("put the guest's memory limit back: {}", error.what()));
        }
        throw;
    }
}

// A guest that overstates what it has taken keeps only what it was allowed before.
Budget next_budget(const Update& update, const oci::Resources& wanted, const Budget& before) {
    if (!before.size.grows || (!wanted.memory.limit && !wanted.unified.contains("memory.max"))) return before;
    const std::optional<std::uint64_t> limit = memory_limit(wanted);
    std::uint64_t taken_mib = before.memory_mib;
    if (limit && mib_needed_for(*limit) < taken_mib && !update.is_vm_paused()) {
        const Json inside = ask_for_statistics(update);
        taken_mib = std::min(taken_mib, Field(inside)["addedMemory"].as<std::uint64_t>() / mebibyte);
    }
    return budget_for(before.accelerator, before.size, limit, taken_mib);
}

// On cgroup v1 the limit on memory and swap together holds the overhead too, and may not be the lower.
void carry_swap_limit(oci::Memory& on_host, const container::Cgroup& cgroup, const Budget& before,
                      const Budget& after) {
    if (on_host.swap || on_host.limit <= 0 || before.overhead() == after.overhead()) return;
    const auto both = cgroup::Folders{cgroup.hierarchies()}.read_number("memory.memsw.limit_in_bytes");
    if (both && finite_limit(*both)) on_host.swap = *both - before.overhead() + after.overhead();
}

}  // namespace

void update_vm(const Update& update, const BudgetFile& budget_file) {
    const container::Cgroup& cgroup = update.subject.cgroup;
    const Fd no_overrun_meanwhile = lock_memory_limit(update.subject.folder);
    const oci::Resources resources = oci::parse_resources(Field(update.resources));
    const Budget before = budget_file.read(), budget = next_budget(update, resources, before);
    oci::Resources on_host = host_resources(resources, budget);
    carry_swap_limit(on_host.memory, cgroup, before, budget);
    const auto finish = [&] {
        const bool has_new_cpus =
            budget.size.grows && changes_cpu_offer(resources, update.subject.annotations);
        update_guest(
            update, update.resources,
            has_new_cpus ? std::min(size_allowed_to(cgroup.pids().at(0)).cpus, budget.size.cpus) : 0);
        budget_file.write(budget);
    };

    const std::optional<std::uint64_t> wanted = memory_limit(on_host);
    // It is 0 without a memory controller, and the cgroup then refuses a limit before the guest has acted on
    // it.
    const auto in_force = Field(cgroup.stats())["memory"]["usage"]["limit"].or_else<std::uint64_t>();
    if (!wanted || *wanted >= in_force) return cgroup.update(on_host, finish);

    if (update.is_vm_paused()) fail("memory.limit: a paused VM cannot give memory back: resume it first");
    if (on_host.memory.swap > 0 && on_host.memory.swap < on_host.memory.limit)
        return cgroup.update(on_host);  // To refuse it.
    // Memory is last, since what a lower limit kills cannot be put back.
    const oci::Memory memory = std::exchange(on_host.memory, {});
    cgroup.update(on_host, [&] { lower_memory(update, memory, budget, finish); });
}

// The host does not hold a member's memory apart.
void update_member(const Update& update) {
    const Fd no_overrun_meanwhile = lock_memory_limit(update.subject.folder);
    const oci::Resources resources = oci::parse_resources(Field(update.resources));
    update.subject.cgroup.update(member_host_resources(resources), [&] {
        update_guest(update, update.resources, 0, resources.cpu.cpus);
        if (!resources.cpu.cpus.empty()) claim_cpus(update.subject.folder, resources.cpu.cpus);
    });
}

}  // namespace runcell::executor::vm
