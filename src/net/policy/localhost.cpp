#include "net/policy/localhost.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"
#include "net/policy/policy_filter.h"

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

}  // namespace runcell::net
