#include "fs/writers.h"

#include <unistd.h>

#include "base/error.h"

namespace runcell::fs {

// The kernel grants a read lease only on a file that nobody has open for writing, and only to its owner.
Writers probe_writers(const Fd& reader, Backing backing) try {
    std::optional<ActingAs> owner;
    const auto become_owner = [&] {
        owner.reset();
        const struct statx status = examine(reader);
        owner.emplace(ActingAs::Ids{status.stx_uid, ::getegid()});
    };
    const auto lease = [&](int type) { return ::fcntl(reader.get(), F_SETLEASE, type) == 0 ? 0 : errno; };
    int error = lease(F_RDLCK);
    if (error == EACCES) {
        become_owner();
        error = lease(F_RDLCK);
    }
    if (error != 0) return error == EAGAIN ? Writers::possible : Writers::unknown;
    // Its owner may have changed meanwhile, and a lease that is left would hold the host's writers up.
    while (lease(F_UNLCK) == EACCES) become_owner();
    // A mapping of a file on overlayfs holds the layer's file open, and not this one.
    return backing == Backing::overlay ? Writers::unknown : Writers::none;
} catch (const SystemError&) {
    return Writers::unknown;
}

}  // namespace runcell::fs
