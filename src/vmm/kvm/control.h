#pragma once

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/error.h"
#include "base/fd.h"

namespace runcell::vmm::kvm {

// For a request whose structure ends in a flexible array. The number includes the structure's size, which
// Debian 12's headers get wrong in C++, so the caller gives the size of the part before the array.
constexpr unsigned long with_size(unsigned long request, std::size_t size) {
    return (request & ~static_cast<unsigned long>(IOCSIZE_MASK)) | size << IOCSIZE_SHIFT;
}

// An ioctl that must succeed.
template <class Argument>
int control(const Fd& fd, unsigned long request, Argument argument, std::string_view action) {
    return check(uninterrupted([&] { return ::ioctl(fd.get(), request, argument); }), action);
}

// What KVM answers about a capability: zero if it lacks it.
inline int capability(const Fd& kvm_or_vm, unsigned long name) {
    return control(kvm_or_vm, KVM_CHECK_EXTENSION, name, "ask what KVM can do");
}

}  // namespace runcell::vmm::kvm
