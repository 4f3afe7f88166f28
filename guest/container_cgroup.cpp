#include "guest/container_cgroup.h"

#include "base/file.h"
#include "container/cgroup/device_rules.h"
#include "container/devices.h"
#include "guest/system.h"

namespace runcell::guest {

ContainerCgroup::ContainerCgroup(unsigned number)
    : cgroup(container::Cgroup::locate({.path = format("/containers/{}", number)})) {
    cgroup.create(container::with_standard_device_rules({}));
    cgroup.birth_folder();
    memory_events = open_file(cgroup.hierarchies().at(0).path + "/memory.events", O_RDONLY);
}

ContainerCgroup::~ContainerCgroup() {
    try {
        cgroup.destroy();
    } catch (const std::exception& error) {
        report_to_console(error.what());
    }
}

void ContainerCgroup::limit(const oci::Resources& resources) const {
    oci::Resources limits = container::with_standard_device_rules(resources);
    const oci::Resources in_force = container::with_standard_device_rules({});
    // Loading a device filter is among the dearest steps of a start.
    if (cgroup::device_policy(limits.devices) == cgroup::device_policy(in_force.devices))
        limits.devices.clear();
    cgroup.update(limits);
}

}  // namespace runcell::guest
