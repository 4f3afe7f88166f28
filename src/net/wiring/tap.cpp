#include "net/wiring/tap.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
// After the C library's, which it defers to.
#include <linux/if_tun.h>

#include "base/error.h"

namespace runcell::net {

Fd open_tap(std::string& name, bool offloads) {
    Fd tap(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (!tap && errno == ENOENT) fail("make a tap: the host has no /dev/net/tun, which needs CONFIG_TUN");
    check(tap.get(), "make a tap: open /dev/net/tun");
    ifreq request{};
    name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    request.ifr_flags = static_cast<short>(IFF_TAP | IFF_NO_PI | (offloads ? IFF_VNET_HDR : 0));
    check(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap");
    name = request.ifr_name;
    if (!offloads) return tap;
    constexpr int header_size = 12;
    check(::ioctl(tap.get(), TUNSETVNETHDRSZ, &header_size), "set a tap's header size");
    check(::ioctl(tap.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN),
          "set a tap's offloads");
    return tap;
}

}  // namespace runcell::net
