#include "executor/vm/checkpoint/restoring.h"

#include <algorithm>

#include "executor/vm/checkpoint/saving.h"
#include "executor/vm/host_size.h"
#include "snapshot/mapped_memory.h"
#include "snapshot/packing.h"
#include "vmm/kvm/support.h"

namespace runcell::executor::vm {
namespace {

void check_same_mounts(const std::vector<std::string>& saved, const std::vector<std::string>& given) {
    for (const std::string& mount : saved) {
        if (std::ranges::count(given, mount) == 0)
            fail("mounts: the checkpoint has {}, and this config has not", printable(mount));
    }
    for (const std::string& mount : given) {
        if (std::ranges::count(saved, mount) == 0)
            fail("mounts: this config has {}, and the checkpoint has not", mount);
    }
    if (saved != given) fail("mounts: they are not in the checkpoint's order");
}

}  // namespace

RestoreSource::RestoreSource(const Restoration& plan, const oci::Spec& spec, const VmSettings& settings)
    : image(plan.image_folder), memory(plan.memory), size{image.index().memory_mib, image.index().cpus} {
    const snapshot::ImageIndex& index = image.index();
    vmm::kvm::check_processor(index.processor);
    if (index.firmware != name_firmware(settings))
        fail("the checkpoint has other firmware than the configuration file asks for with kernel and initrd");
    if (index.grows) size = {size_for(spec, settings, size_of_host()).memory_mib, index.cpus, true};
    const VmSize bound{settings.max_memory_mib, index.cpus, index.grows};
    if (index.memory_mib * mebibyte > bound.ram_bytes() || index.cpus > settings.max_cpus)
        fail("the checkpoint has {} MiB and {} vCPUs, which is beyond maxMemoryMiB or maxCpus",
             index.memory_mib, index.cpus);
    if (size.ram_bytes() < index.memory_mib * mebibyte) size.memory_mib = index.memory_mib;
    within("linux.resources", [&] { check_fits(spec.resources, size, std::nullopt); });
    if (index.terminal != spec.process.terminal)
        fail("process.terminal: it must be {}, as in the checkpoint", index.terminal);
    check_same_mounts(index.mounts, describe_mounts(spec));
    // The monitor or its pager checks every page that the guest gets. This refuses early, and has the disk
    // read outside the container's cgroup, which has no room for the image as well as the guest's own memory.
    if (!image.is_stamped() || (memory == MemoryMode::file && !snapshot::is_in_page_cache(image)))
        image.check_memory();
}

void RestoreSource::fill_stages(const std::vector<Stage>& fresh) const {
    for (std::size_t number = 0; number < fresh.size(); ++number) {
        within("the stage of " + fresh[number].destination, [&] {
            snapshot::unpack_stage(image, image.index().stages.at(number), fresh[number].folders);
        });
    }
}

void RestoreSource::restore_files(GuestLink& link) const {
    link.tell_monitor(protocol::RestoreFiles{});
    // With no deadline: the monitor may have large files to read, and the guest does not run yet.
    Channel& monitor = link.monitor();
    for (const snapshot::PackedContents& contents : image.index().nameless_files) {
        monitor.receive<Done>();
        snapshot::unpack_contents(image, contents, monitor.take_fd());
        monitor.send(Done{});
    }
    monitor.receive<Done>();
}

}  // namespace runcell::executor::vm
