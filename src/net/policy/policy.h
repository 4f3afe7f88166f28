// Where a workload may connect. docs/network-policy.md has the rules.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace runcell::net {

using Address = std::array<std::uint8_t, 16>;  // IPv4 is mapped into IPv6, so each host has one spelling.

Address address_from(std::string_view bytes);  // Four or sixteen.
std::optional<Address> parse_address(const std::string& text);
bool is_v4(const Address& address);
std::string to_string(const Address& address);

struct Range {
    Address first{};
    unsigned length = 0;  // In bits, of all 128.

    bool contains(const Address& address) const;
};

// Loopback, private, link-local and the like: open only to a rule that lies inside one of these.
bool is_reserved(const Range& range);

bool is_host_name(std::string_view lower_case);

struct Rule {
    static Rule parse(const std::string& text);

    bool covers(std::uint16_t other_port) const { return port == 0 || port == other_port; }
    bool matches(std::string_view host) const;
    bool matches(const Address& address) const { return range && range->contains(address); }

    std::string text;
    std::optional<Range> range;
    std::optional<std::string>
        name;                // A suffix starts with its dot. `all` has an empty one, and every address.
    std::uint16_t port = 0;  // Any, if 0.
};

// Connections to it go to the proxy that holds the secrets.
struct ProxiedHost {
    static ProxiedHost parse(const std::string& text);  // HOST[:PORT]

    bool is_localhost() const { return host == "localhost"; }
    bool operator==(const ProxiedHost&) const = default;

    std::string host;  // A name or an IPv4 address.
    std::uint16_t port = 0;
};

struct PublishedPort {
    static PublishedPort parse(const std::string& text);  // [HOSTPORT:]PORT

    std::uint16_t on_host = 0, inside = 0;
};

struct Policy {
    std::vector<Rule> allow, deny;
    // These two are only for the host's network.
    std::vector<ProxiedHost> proxied;
    std::vector<PublishedPort> published;

    Json to_json() const;
};

}  // namespace runcell::net
