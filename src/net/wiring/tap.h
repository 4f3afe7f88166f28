#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::net {

// A non-blocking tap. `name` may have a %d, and becomes the name that it got.
// With offloads, each frame has a virtio-net header, and may be a TCP segment of up to 64 KiB.
Fd open_tap(std::string& name, bool offloads);

}  // namespace runcell::net
