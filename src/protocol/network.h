// What the guest's init says to the host about its network, and to the host's relays.
//
// The host opens every connection, to the stream router's port, and starts it with a StreamHeader. A
// "channel" then carries messages; any other connection carries one relayed stream. A guest that wants a
// stream to the host asks on a channel, naming a ticket, and the host connects with that ticket or refuses
// it.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/archive.h"
#include "protocol/guest.h"

namespace runcell::protocol {

inline constexpr std::uint32_t call_port = 2;  // The guest connects here to have its channel opened.
inline constexpr std::uint32_t router_port = 1025;

inline constexpr std::uint16_t dns_port = 53;

inline constexpr std::size_t guest_message_limit = 16 << 10;
inline constexpr std::size_t host_message_limit = 1 << 20;
inline constexpr std::size_t ticket_limit = 1024;  // Of those that wait for the host.
inline constexpr std::size_t listener_limit = 512;
inline constexpr std::size_t group_limit = 1024;
inline constexpr std::size_t datagram_limit = 8 << 10;

struct Endpoint {
    std::array<std::uint8_t, 16> address{};  // IPv4 takes the first four bytes.
    std::uint16_t port = 0;
    std::uint8_t is_v6 = 0;
    std::uint8_t v6_only = 0;  // Of a listener.

    auto operator<=>(const Endpoint&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

using Ticket = std::uint64_t;

struct StreamHeader {
    enum class Kind : std::uint32_t { network_channel, socket_channel, outbound, inbound, redirected };

    Kind kind = Kind::network_channel;
    Endpoint target;  // Of an inbound stream, or what a redirected one was first meant for.
    Ticket ticket =
        0;  // Of an outbound stream or a socket channel. For a redirected one, the port it goes to.
};

struct Refused {
    Ticket ticket = 0;
};

// All that the guest says on a socket channel. The host says only Refused.
struct DialSocket {
    Ticket ticket = 0;
    std::uint32_t index = 0;         // Among CreateContainer's sockets.
    std::uint32_t uid = 0, gid = 0;  // The caller's, or so the guest claims.
    std::vector<std::uint32_t> groups;

    void persist(Archive& archive) { archive(ticket, index, uid, gid, groups); }
};

struct Link {
    std::int32_t index = 0;  // On the host.
    std::uint16_t tag = 0;   // On the guest's one network device.
    std::string name;
    std::string address;
    std::uint32_t mtu = 0;
    bool up = false;
    bool arp = true;
    bool offloads = true;

    bool operator==(const Link&) const = default;
    void persist(Archive& archive) { archive(index, tag, name, address, mtu, up, arp, offloads); }
};

// An address, route, rule or fixed neighbour, as the rtnetlink request that adds it, less its interface.
struct NetworkEntry {
    static constexpr std::int32_t several_links = -1;  // Each next hop in the body has a Link's index.

    std::uint16_t type = 0;
    std::int32_t link = 0;  // A Link's index, the loopback's, several, or none.
    std::string body;

    bool operator==(const NetworkEntry&) const = default;
    void persist(Archive& archive) { archive(type, link, body); }
};

struct NetworkState {
    std::vector<Link> links;
    std::vector<NetworkEntry> entries;  // In an order in which they can be added.
    std::vector<Endpoint> servers;  // On the host's side of the loopback: DNS at its port, and otherwise TCP.

    bool operator==(const NetworkState&) const = default;
    void persist(Archive& archive) { archive(links, entries, servers); }
};

// Answered with Configured. It may come before any container, and so brings a seed of its own: the first
// packet fixes the secrets behind the guest's ports and sequence numbers.
struct Configure {
    Seed seed{};
    std::int64_t wall_time_ns = 0;
    NetworkState state;

    void persist(Archive& archive) { archive(seed, wall_time_ns, state); }
};

struct Configured {
    std::string failure;

    void persist(Archive& archive) { archive(failure); }
};

struct Listening {  // Every listening TCP socket, whenever they change. Answered with Mirrored.
    std::vector<Endpoint> endpoints;

    void persist(Archive& archive) { archive(endpoints); }
};

struct Mirrored {};

struct DialServer {
    Ticket ticket = 0;
    Endpoint server;

    void persist(Archive& archive) { archive(ticket, server); }
};

struct Datagram {  // To a resolver or from it.
    Endpoint resolver, client;
    std::string bytes;

    void persist(Archive& archive) { archive(resolver, client, bytes); }
};

struct OrderRefused {  // The guest does not know it.
    std::string reason;

    void persist(Archive& archive) { archive(reason); }
};

using NetworkOrder = std::variant<Configure, Refused, Datagram, Mirrored>;
using NetworkReport = std::variant<Configured, Listening, DialServer, Datagram, OrderRefused>;

}  // namespace runcell::protocol
