#include "net/policy/localhost.h"

#include <poll.h>

#include <algorithm>

#include "base/socket.h"
#include "base/text.h"
#include "net/policy/policy_filter.h"
#include "protocol/proxy.h"

namespace runcell::net {
namespace {

bool names_localhost(const Rule& rule) {
    return rule.name == "localhost";
}

bool names_alias(const Rule& rule) {
    return equal_ignoring_case(trim(rule.text).substr(0, PolicyFilter::host_name.size()),
                               PolicyFilter::host_name) &&
           !rule.name;
}

bool covers_address(const Rule& rule, const Endpoint& endpoint) {
    return rule.matches(address_from(address_bytes(endpoint)));
}

bool lies_in_loopback(const Range& range) {
    constexpr unsigned v4_length = 96 + 8;
    return is_loopback(parse_endpoint(to_string(range.first))) &&
           range.length >= (is_v4(range.first) ? v4_length : 128);
}

void check_rule(const Rule& rule, bool host_network) {
    if (!host_network && (names_localhost(rule) || names_alias(rule)))
        fail(
            "a container with a network namespace of its own cannot reach the host's loopback: allow another "
            "of the host's addresses");
    if (names_localhost(rule) && rule.port == 0)
        fail("give a port, as in localhost:8080, or allow host.internal for all of the host's");
    if (names_localhost(rule) && rule.port == protocol::dns_port)
        fail("runcell answers DNS queries itself: allow the names instead");
    if (host_network && rule.range && lies_in_loopback(*rule.range) &&
        !covers_address(rule, localhost_endpoints(0).front()))
        fail("of the host's loopback, only localhost:PORT and 127.0.0.1 can be allowed");
}

}  // namespace

void check_loopback_rules(const Policy& policy, bool host_network) {
    for (const Rule& rule : policy.allow)
        within(format("allow \"{}\"", rule.text), [&] { check_rule(rule, host_network); });
}

std::set<std::uint16_t> localhost_ports(const Policy& policy) {
    const auto is_denied = [&](const Endpoint& endpoint) {
        return std::ranges::any_of(policy.deny, [&](const Rule& rule) {
            return rule.covers(endpoint.port) && covers_address(rule, endpoint);
        });
    };
    std::set<std::uint16_t> ports;
    for (const Rule& rule : policy.allow) {
        if (names_localhost(rule) && std::ranges::none_of(localhost_endpoints(rule.port), is_denied))
            ports.insert(rule.port);
    }
    return ports;
}

std::set<Endpoint> relayed_endpoints(const Policy& policy, const Endpoint& own_address) {
    std::set<std::uint16_t> ports = localhost_ports(policy);
    std::set<Endpoint> endpoints;
    for (std::size_t index = 0; index < policy.proxied.size(); ++index) {
        const std::uint16_t port = listening_port_for(policy, index);
        if (policy.proxied[index].is_localhost()) {
            ports.insert(port);
        } else {
            endpoints.insert({own_address.address, port});
        }
    }
    for (const std::uint16_t port : ports) {
        for (const Endpoint& endpoint : localhost_endpoints(port)) endpoints.insert(endpoint);
    }
    return endpoints;
}

std::vector<Fd> listen_at_all(const std::set<Endpoint>& endpoints) {
    std::vector<Fd> listeners;
    for (const Endpoint& endpoint : endpoints) {
        try {
            listeners.push_back(open_server(SOCK_STREAM, endpoint));
        } catch (const SystemError& error) {
            const bool lacks_ipv6 = error.code() == EAFNOSUPPORT || error.code() == EADDRNOTAVAIL;
            if (endpoint.is_v6 == 0 || !lacks_ipv6) throw;
        }
    }
    return listeners;
}

std::vector<Fd> listen_on_localhost(std::uint16_t port) {
    const std::array<Endpoint, 2> both = localhost_endpoints(port);
    return listen_at_all({both.begin(), both.end()});
}

std::array<Endpoint, 2> localhost_endpoints(std::uint16_t port) {
    return {parse_endpoint("127.0.0.1", port), parse_endpoint("::1", port)};
}

Fd dial_localhost(std::uint16_t port) {
    for (const Endpoint& endpoint : localhost_endpoints(port)) {
        try {
            Fd stream = open_client(SOCK_STREAM, endpoint);
            // On a loopback a refusal comes at once. Silence is a server with a full backlog.
            pollfd outcome{stream.get(), POLLOUT, 0};
            ::poll(&outcome, 1, 100);
            if ((outcome.revents & POLLERR) == 0) return stream;
        } catch (const SystemError&) {
            // The other address may do.
        }
    }
    return {};
}

Fd dial_relayed(const Policy& policy, std::uint16_t port, const Channel& proxy, DestinationLog& reached) {
    if (const std::optional<std::uint32_t> host = proxied_host_at(policy, port)) {
        std::pair<Fd, Fd> ends = make_socket_pair();
        try {
            proxy.send(protocol::ProxyConnection{*host}, {ends.second.get()});
        } catch (const ChannelBroken&) {
            return {};
        }
        return std::move(ends.first);
    }
    Fd stream = localhost_ports(policy).contains(port) ? dial_localhost(port) : Fd();
    if (stream) reached.note("tcp", format("localhost:{}", port));
    return stream;
}

}  // namespace runcell::net
