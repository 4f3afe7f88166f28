// The guest's sockets to the host.
#pragma once

#include <cstdint>

#include "base/fd.h"

namespace runcell::guest {

Fd listen_for_host(std::uint32_t port);

// A kernel with vsock loopback would otherwise let a workload give orders.
bool is_from_host(const Fd& connection);
Fd accept_host(const Fd& listener);  // As accept_or_pause, and empty unless it is the host's.

// The attempt is the message: the host refuses it at once.
void call_host(std::uint32_t port);

}  // namespace runcell::guest
