#include "executor/vm/vm_state.h"

namespace runcell::executor::vm {

VmState VmState::from_json(const Field& stored) {
    VmState state{.accelerator = stored["accelerator"].one_of(accelerators, "accelerator"),
                  .size = {stored["memoryMiB"].as<std::uint64_t>(), stored["cpus"].as<unsigned>()},
                  .guest_timeout = std::chrono::seconds(stored["guestTimeoutSeconds"].as<unsigned>()),
                  .firmware = stored["firmware"].or_else<std::string>()};
    state.is_labelled = stored["labelled"].or_else<bool>();
    state.shown = state.size;
    if (const Field most = stored["most"])
        state.size = {most["memoryMiB"].as<std::uint64_t>(), most["cpus"].as<unsigned>(), true};
    if (const Field joined = stored["joined"])
        state.first = {joined["id"].as<std::string>(), joined["cgroup"].json()};
    return state;
}

Json VmState::to_json() const {
    Json stored = Json::object({{"name", "vm"},
                                {"accelerator", name_of(accelerator)},
                                {"memoryMiB", shown.memory_mib},
                                {"cpus", shown.cpus},
                                {"guestTimeoutSeconds", guest_timeout.count()}});
    if (size.grows) stored["most"] = Json::object({{"memoryMiB", size.memory_mib}, {"cpus", size.cpus}});
    if (!firmware.empty()) stored["firmware"] = firmware;
    if (is_labelled) stored["labelled"] = true;
    if (first) stored["joined"] = Json::object({{"id", first->id}, {"cgroup", first->cgroup}});
    return stored;
}

}  // namespace runcell::executor::vm
