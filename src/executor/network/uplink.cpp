#include "executor/network/uplink.h"

#include <linux/rtnetlink.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "net/endpoint.h"
#include "net/netlink/netlink.h"

namespace runcell::executor {
namespace {

using namespace std::chrono_literals;
using namespace net::netlink;

// The guest cannot reach the real hosts of its subnet, so this is from a range kept for benchmarks. The
// default, 10.0.2.0/24, is where a host that is itself a VM often has its resolver.
constexpr const char* subnet = "198.19.254.0/24";

struct Addresses {
    std::uint8_t family;
    const char* guest;
    const char* gateway;
    std::uint8_t prefix_length;
};
constexpr Addresses v4{AF_INET, "198.19.254.100", Uplink::gateway, 24};
constexpr Addresses v6{AF_INET6, "fd00::100", "fd00::2", 64};

constexpr std::uint32_t mtu = 65520;
constexpr const char* folder = "/run";
constexpr const char* socket_name = "frames";

sandbox::JailedProgram jailed(const Fd& output, bool reaches_host_loopback) {
    const std::string program = find_slirp();
    std::vector<std::string> arguments = {
        program,         "--target-type=bess", format("--mtu={}", mtu), format("--cidr={}", subnet),
        "--enable-ipv6", "--disable-dns",      "--enable-seccomp"};
    if (!reaches_host_loopback) arguments.emplace_back("--disable-host-loopback");
    arguments.push_back(format("{}/{}", folder, socket_name));
    return {.program = program,
            .arguments = arguments,
            .output = output.get(),
            .shares_network = true,
            .scratch = folder};
}

}  // namespace

std::string find_slirp() {
    const std::optional<std::string> path = find_program("slirp4netns");
    if (!path) fail("reaching the host's network needs slirp4netns 1.2 on the PATH: install that package");
    return real_path(*path);
}

Uplink::Uplink(bool reaches_host_loopback) {
    jail_.emplace(jailed(output_.write, reaches_host_loopback));
    output_.write = Fd();
    connect();
    jail_->empty_root();
    output_.read = Fd();  // From now on a guest could make it say anything, for ever.
}

// It says that it is ready only after it has been connected to, so there is nothing to do but try.
void Uplink::connect() {
    const Fd scratch = jail_->open_scratch(folder);
    const UnixAddress address(format("{}/{}", path_through_proc(scratch), socket_name));
    frames_ = make_unix_socket(SOCK_SEQPACKET | SOCK_NONBLOCK);
    while (::connect(frames_.get(), address.get(), address.size) < 0) {
        if (errno != ENOENT && errno != ECONNREFUSED) throw SystemError(errno, "connect to slirp4netns");
        if (process().wait_for_exit(1ms))
            fail("slirp4netns ended: {}", printable(trim(read_to_end(output_.read.get()))));
    }
}

protocol::NetworkState Uplink::guest_state() {
    constexpr int index = 2;
    protocol::NetworkState state{{{.index = index,
                                   .tag = 1,
                                   .name = "eth0",
                                   .address = "\x02rcell",
                                   .mtu = mtu,
                                   .up = true,
                                   .offloads = false}}};
    for (const Addresses& addresses : {v4, v6}) {
        const auto ip = [](std::uint16_t type, const char* address) {
            return attribute(type, net::address_bytes(net::parse_endpoint(address)));
        };
        const ifaddrmsg address{addresses.family, addresses.prefix_length, IFA_F_NODAD};
        const rtmsg route{.rtm_family = addresses.family,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_BOOT,
                          .rtm_type = RTN_UNICAST};
        state.entries.push_back({RTM_NEWADDR, index, bytes_of(address) + ip(IFA_LOCAL, addresses.guest)});
        state.entries.push_back({RTM_NEWROUTE, index, bytes_of(route) + ip(RTA_GATEWAY, addresses.gateway)});
    }
    return state;
}

protocol::Endpoint Uplink::guest_address(bool is_v6) {
    return net::parse_endpoint((is_v6 ? v6 : v4).guest);
}

}  // namespace runcell::executor
