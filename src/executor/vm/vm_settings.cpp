#include "executor/vm/vm_settings.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/support.h"

namespace runcell::executor::vm {

void require_checkpoints(Accelerator accelerator) {
    if (accelerator != Accelerator::kvm)
        fail("the software accelerator has no checkpoints: they take --accel kvm");
}

void check_firmware(const VmSettings& settings) {
    for (const std::string& path : {settings.kernel, settings.initrd}) {
        // Worded so that no engine takes it for a missing command.
        if (::access(path.c_str(), R_OK) < 0)
            fail("the firmware file {} is missing or unreadable: run make, or install runcell again", path);
    }
}

bool kernel_can_grow(const VmSettings& settings) {
    return !settings.other_firmware || within("load kernel " + settings.kernel, [&] {
        return vmm::kvm::arch::kernel_can_grow(open_file(settings.kernel, O_RDONLY));
    });
}

std::string name_firmware(const VmSettings& settings) {
    if (!settings.other_firmware) return {};
    const std::string cache = settings.cache + "/digests";
    return sha256(sha256_of_file(settings.kernel, cache) + sha256_of_file(settings.initrd, cache));
}

Accelerator choose_accelerator(const VmSettings& settings) {
    if (settings.accelerator == Accelerator::kvm) vmm::kvm::open_kvm();
    if (settings.accelerator) return *settings.accelerator;
    try {
        vmm::kvm::open_kvm();
        return Accelerator::kvm;
    } catch (const std::exception& error) {
        log::warning(format("using the software accelerator, which is slower and a weaker boundary: {}",
                            error.what()));
        return Accelerator::software;
    }
}

}  // namespace runcell::executor::vm
