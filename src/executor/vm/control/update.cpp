#include "executor/vm/control/update.h"

#include <thread>

#include "base/log.h"
#include "container/cgroup/folders.h"
#include "executor/vm/control/guest_reports.h"
#include "executor/vm/memory_use.h"
#include "executor/vm/plan/guest_config.h"
#include "executor/vm/supervisor/oom_events.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono_literals;

void update_guest(const Update& update, const Json& resources) {
    update.link.deliver(protocol::UpdateResources{update.subject.id, resources_for_guest(resources).dump()},
                        update.is_vm_paused);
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
void lower_memory(const Update& update, const oci::Memory& on_host, const VmSize& size) {
    const oci::Resources wanted = oci::parse_resources(Field(update.resources));
    const std::uint64_t limit = memory_limit(wanted).value();
    const Json before =
        parse_statistics(update.link.ask_guest<std::string>(protocol::ReadStats{update.subject.id}));
    // As under runc: a host with cgroup v2 kills what does not fit, and one with v1 refuses the limit.
    const std::uint64_t used =
        wanted.memory.check_before_update ? Field(before)["memory"]["usage"]["usage"].or_else<std::uint64_t>()
        : cgroup::Folders{update.subject.cgroup.hierarchies()}.pure_v2() ? 0
                                                                         : unreclaimable_memory(before);
    if (used > limit) fail("linux.resources.memory.limit: {} bytes is less than the {} in use", limit, used);

    set_guest_memory(update, limit);
    try {
        await_return_of_memory(update, on_host.limit.value() - host_reserve(size));
        update.subject.cgroup.update({.memory = on_host}, [&] { update_guest(update, update.resources); });
    } catch (const std::exception&) {
        try {
            set_guest_memory(update, memory_limit_in(before));
        } catch (const std::exception& error) {
            log::warning(format("put the guest's memory limit back: {}", error.what()));
        }
        throw;
    }
}

}  // namespace

void apply_update(const Update& update) {
    const container::Cgroup& cgroup = update.subject.cgroup;
    const Fd no_overrun_meanwhile = lock_memory_limit(update.subject.folder);
    const std::optional<std::uint64_t> wanted = memory_limit(update.on_host);
    // It is 0 without a memory controller, and the cgroup then refuses a limit before the guest has acted on
    // it.
    const auto in_force = Field(cgroup.stats())["memory"]["usage"]["limit"].or_else<std::uint64_t>();
    if (!update.own_vm || !wanted || *wanted >= in_force)
        return cgroup.update(update.on_host, [&] { update_guest(update, update.resources); });

    if (update.is_vm_paused()) fail("memory.limit: a paused VM cannot give memory back: resume it first");
    // Memory is last, since what a lower limit kills cannot be put back.
    oci::Resources rest = update.on_host;
    const oci::Memory memory = std::exchange(rest.memory, {});
    if (memory.swap > 0 && memory.swap < memory.limit) return cgroup.update(update.on_host);  // To refuse it.
    cgroup.update(rest, [&] { lower_memory(update, memory, *update.own_vm); });
}

}  // namespace runcell::executor::vm
