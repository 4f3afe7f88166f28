#include "net/policy/proxy_routes.h"

#include <netinet/in.h>

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace runcell::net {
namespace {

constexpr std::uint16_t first_listening_port = 61'917;  // Above those that Linux gives to clients.
constexpr std::size_t flow_limit = 1 << 17;

std::optional<Packet> parse_v4_with_ports(std::span<const char> bytes) {
    const std::optional<Packet> packet = Packet::parse({bytes.data(), bytes.size()});
    return packet && is_v4(packet->source) && packet->protocol != IPPROTO_ICMP ? packet : std::nullopt;
}

}  // namespace

std::uint16_t listening_port_for(const Policy& policy, std::size_t index) {
    const ProxiedHost& proxied = policy.proxied.at(index);
    return proxied.is_localhost() ? proxied.port : static_cast<std::uint16_t>(first_listening_port + index);
}

std::optional<std::uint32_t> proxied_host_at(const Policy& policy, std::uint16_t listening_port) {
    for (std::uint32_t index = 0; index < policy.proxied.size(); ++index) {
        if (listening_port_for(policy, index) == listening_port) return index;
    }
    return std::nullopt;
}

// The aliases are from a range that is kept for benchmarks.
ProxyRoutes::ProxyRoutes(const Policy& policy) : policy_(policy) {
    for (const ProxiedHost& proxied : policy.proxied) {
        const auto first = std::ranges::find(policy.proxied, proxied.host, &ProxiedHost::host);
        const Address alias =
            parse_address(format("198.19.253.{}", first - policy.proxied.begin() + 1)).value();
        addresses_.push_back(parse_address(proxied.host).value_or(alias));
    }
}

std::optional<Address> ProxyRoutes::alias_of(const std::string& name) const {
    const auto found = std::ranges::find(policy_.proxied, name, &ProxiedHost::host);
    if (found == policy_.proxied.end() || found->is_localhost()) return std::nullopt;
    return addresses_[found - policy_.proxied.begin()];
}

bool ProxyRoutes::route_out(std::span<char> bytes) {
    std::optional<Packet> packet = addresses_.empty() ? std::nullopt : parse_v4_with_ports(bytes);
    if (!packet) return false;
    for (std::size_t index = 0; index < addresses_.size() && packet->protocol == IPPROTO_TCP; ++index) {
        const std::uint16_t listening = listening_port_for(policy_, index),
                            port = policy_.proxied[index].port;
        const bool is_answer = packet->source_port == listening;
        if (packet->destination != addresses_[index] || (!is_answer && packet->destination_port != port))
            continue;
        std::swap(packet->source, packet->destination);
        if (is_answer) {
            packet->source_port = port;
        } else {
            packet->destination_port = listening;
        }
        readdress(bytes, *packet);
        return true;
    }
    const auto real = real_.find(packet->destination);
    const Flow flow{packet->protocol, real != real_.end() ? real->second : packet->destination,
                    packet->destination_port, packet->source_port};
    if (real == real_.end()) {
        aliased_.erase(flow);
        return false;
    }
    if (aliased_.size() == flow_limit) aliased_.clear();  // Each flow's next packet enters it again.
    aliased_[flow] = std::exchange(packet->destination, real->second);
    readdress(bytes, *packet);
    return false;
}

void ProxyRoutes::route_in(std::span<char> bytes) const {
    std::optional<Packet> packet = aliased_.empty() ? std::nullopt : parse_v4_with_ports(bytes);
    if (!packet) return;
    const auto alias =
        aliased_.find({packet->protocol, packet->source, packet->source_port, packet->destination_port});
    if (alias == aliased_.end()) return;
    packet->source = alias->second;
    readdress(bytes, *packet);
}

}  // namespace runcell::net
