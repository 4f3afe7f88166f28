// Apart from the compiler, so that the guest does not link libseccomp.
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "container/seccomp_filter.h"

namespace runcell::container {

Fd SeccompFilter::load() const {
    if (program.empty()) return {};
    const sock_fprog header{static_cast<unsigned short>(program.size()),
                            const_cast<sock_filter*>(program.data())};
    const long result =
        check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &header), "load the seccomp filter");
    return (flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0 ? Fd(static_cast<int>(result)) : Fd();
}

}  // namespace runcell::container
