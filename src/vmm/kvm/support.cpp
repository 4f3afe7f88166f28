#include "vmm/kvm/support.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <xxhash.h>

#include "base/archive.h"
#include "vmm/kvm/control.h"
#include "vmm/kvm/saved_file.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/msrs.h"

namespace runcell::vmm::kvm {
namespace {

struct Capability {
    unsigned long number;
    std::string_view name;
};

// Every KVM that has these has the older ones that we use too.
constexpr Capability required_capabilities[] = {
    {KVM_CAP_IOEVENTFD, "KVM_CAP_IOEVENTFD"},
    {KVM_CAP_READONLY_MEM, "KVM_CAP_READONLY_MEM"},
    {KVM_CAP_IMMEDIATE_EXIT, "KVM_CAP_IMMEDIATE_EXIT"},
    {KVM_CAP_TSC_DEADLINE_TIMER, "KVM_CAP_TSC_DEADLINE_TIMER"},
    {KVM_CAP_XSAVE, "KVM_CAP_XSAVE"},
    {KVM_CAP_XCRS, "KVM_CAP_XCRS"},
};

constexpr std::string_view no_virtualization =
    "this CPU offers neither VMX nor SVM: enable virtualization in the firmware (in a VM, nested "
    "virtualization), or use --accel software";

[[noreturn]] void explain_failure_to_open(const std::string& path, int code) {
    switch (code) {
    case ENOENT:
    case ENODEV:
    case ENXIO:
        if (!cpu_has_virtualization()) fail("{} is missing, and {}", path, no_virtualization);
        fail("{} is missing or has no driver: load kvm_intel or kvm_amd (in a container, pass the device in)",
             path);
    case EACCES:
    case EPERM:
        fail("this user may not open {}: join the group that owns it (in a container, allow the device)",
             path);
    default:
        fail("cannot open {}: {}", path, describe_errno(code));
    }
}

// One vCPU's, since KVM's own list varies with the host CPU that asks for it.
x86::Cpuid offered_cpuid(const Fd& kvm) {
    return x86::guest_cpuid(x86::supported_cpuid(kvm), 0, 1);
}

}  // namespace

bool cpu_has_virtualization() {
    return x86::host_has_vmx_or_svm();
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
    if (!cpu_has_virtualization()) fail("{} cannot run a guest, since {}", path, no_virtualization);
    for (const auto& [number, name] : required_capabilities) {
        if (capability(kvm, number) == 0) {
            fail("{} lacks {}: use a newer host kernel, or --accel software", path, name);
        }
    }
    return kvm;
}

std::string describe_processor() {
    return encode(offered_cpuid(open_kvm()));
}

void check_processor(const std::string& description) {
    const x86::Cpuid offered = offered_cpuid(open_kvm());
    within("this host's CPU does not suit it",
           [&] { x86::check_covers(offered, decode<x86::Cpuid>(description)); });
}

std::string host_identity() {
    const Fd kvm = open_kvm();
    utsname host{};
    check(::uname(&host), "get the kernel's version");

    const std::string facts =
        encode(offered_cpuid(kvm)) + encode(x86::feature_msrs(kvm)) + host.release + host.version;
    const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
    return format("kvm{}-{:016x}{:016x}", saved_format_version, hash.high64, hash.low64);
}

}  // namespace runcell::vmm::kvm
