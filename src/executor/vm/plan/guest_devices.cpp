#include "executor/vm/plan/guest_devices.h"

#include <sys/stat.h>

#include <algorithm>

#include "container/devices.h"

namespace runcell::executor::vm {

bool asks_for_all_devices(const oci::Spec& spec) {
    const auto allows_all = [](const oci::DeviceRule& rule) {
        return rule.allow && rule.type == 'a' && !rule.major && !rule.minor;
    };
    return std::ranges::any_of(spec.resources.devices, allows_all) &&
           std::ranges::count(spec.devices, "/dev/null", &oci::Device::path) > 0;
}

bool exists_in_guest(const oci::Device& device, bool among_all) {
    using Number = std::pair<std::uint32_t, std::uint32_t>;
    constexpr Number ptmx{5, 2}, loop_control{10, 237};
    constexpr std::uint32_t loop_major = 7;
    // A loop device that is asked for by name is meant to hold what the host's does.
    if (device.type != S_IFCHR) return device.type == S_IFIFO || (among_all && device.major == loop_major);
    const Number number{device.major, device.minor};
    const auto same = [&](const oci::Device& known) { return Number{known.major, known.minor} == number; };
    return std::ranges::any_of(container::standard_devices(), same) ||
           std::ranges::any_of(container::optional_devices(), same) || number == ptmx ||
           (among_all && number == loop_control);
}

}  // namespace runcell::executor::vm
