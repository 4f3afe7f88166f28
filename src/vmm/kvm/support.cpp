#include "vmm/kvm/support.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <xxhash.h>

#include "base/archive.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm {
namespace {

[[noreturn]] void explain_failure_to_open(const std::string& path, int code) {
    switch (code) {
    case ENOENT:
    case ENODEV:
    case ENXIO:
        if (!cpu_has_virtualization()) fail("{} is missing, and {}", path, arch::lack_of_virtualization);
        fail("{} is missing or has no driver: {} (in a container, pass the device in)", path,
             arch::lack_of_driver);
    case EACCES:
    case EPERM:
        fail("this user may not open {}: join the group that owns it (in a container, allow the device)",
             path);
    default:
        fail("cannot open {}: {}", path, describe_errno(code));
    }
}

}  // namespace

bool cpu_has_virtualization() {
    return arch::host_has_virtualization();
}

Fd open_kvm(const std::string& path) {
    Fd kvm(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY));
    if (!kvm) explain_failure_to_open(path, errno);

    const int version = ::ioctl(kvm.get(), KVM_GET_API_VERSION, 0);
    if (version < 0) fail("{} is not a KVM device: replace it with character device 10:232", path);
    if (version != KVM_API_VERSION) {
        fail("{} speaks version {} of KVM's interface, not {}: use a stock Linux kernel", path, version,
             KVM_API_VERSION);
    }
    if (!cpu_has_virtualization())
        fail("{} cannot run a guest, since {}", path, arch::lack_of_virtualization);
    for (const auto& [number, name] : arch::required_capabilities()) {
        if (capability(kvm, number) == 0) {
            fail("{} lacks {}: use a newer host kernel, or --accel software", path, name);
        }
    }
    return kvm;
}

std::string describe_processor() {
    return arch::describe_processor(open_kvm());
}

void check_processor(const std::string& description) {
    const Fd kvm = open_kvm();
    within("this host's CPU does not suit it", [&] { arch::check_processor(kvm, description); });
}

std::string host_identity() {
    const Fd kvm = open_kvm();
    utsname host{};
    check(::uname(&host), "get the kernel's version");

    const std::string facts =
        arch::describe_processor(kvm) + arch::describe_mitigations(kvm) + host.release + host.version;
    const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
    return format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace runcell::vmm::kvm
