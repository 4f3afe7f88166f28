// Leads a workload's connections to a proxied host to a listener in its own namespace, from where they are
// handed to the proxy. Such packets are turned back with their addresses exchanged, so the workload's own
// kernel ends the connection, and no port of the host's is opened.
//
// Other sites may share the host's address. So its name resolves to an alias, and what goes to the alias's
// other ports is passed on to the real address.
#pragma once

#include <map>
#include <span>

#include "net/policy/packet.h"

namespace runcell::net {

inline constexpr std::size_t most_proxied_hosts = 64;

// Where inside the connections for the policy's Nth proxied host are accepted, and the reverse.
std::uint16_t listening_port_for(const Policy& policy, std::size_t index);
std::optional<std::uint32_t> proxied_host_at(const Policy& policy, std::uint16_t listening_port);

class ProxyRoutes {
public:
    explicit ProxyRoutes(const Policy& policy);

    std::optional<Address> alias_of(const std::string& name) const;
    void learn(const Address& alias, const Address& real) { real_[alias] = real; }

    // Both may change the IP packet. The first says whether it must now go back in.
    bool route_out(std::span<char> bytes);
    void route_in(std::span<char> bytes) const;

private:
    using Flow = std::tuple<std::uint8_t, Address, std::uint16_t, std::uint16_t>;

    const Policy& policy_;
    std::vector<Address> addresses_;  // Of each proxied host, as the workload sees it.
    std::map<Address, Address> real_;
    std::map<Flow, Address> aliased_;
};

}  // namespace runcell::net
