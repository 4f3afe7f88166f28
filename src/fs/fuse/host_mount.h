// A file system as a mount of this host's own, served through libfuse3. That library trusts its input, so
// it never hears a guest.
#pragma once

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

struct HostMount {
    Fd mount;     // Not attached anywhere yet. The kernel checks permissions, and keeps the locks.
    Fd requests;  // Whatever uses the mount waits until these are served.
};

HostMount make_host_mount();

// On this thread, until the mount is gone.
void serve_host_mount(Fd requests, FileSystem& files);

}  // namespace runcell::fs
