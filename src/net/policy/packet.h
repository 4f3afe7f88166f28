// As much of IP, TCP, UDP and DNS as it takes to judge a workload's packet and to answer it.
#pragma once

#include <span>

#include "net/policy/policy.h"

namespace runcell::net {

// It borrows the bytes, which may be cut short after the headers.
struct Packet {
    // Nothing for what could be read in two ways: fragments, IP options, and addresses of the wrong version.
    static std::optional<Packet> parse(std::string_view bytes);

    bool opens_connection() const;
    bool finds_neighbours() const;  // IPv6's ARP.

    // For TCP.
    bool has_flag(std::uint8_t flag) const;
    std::uint32_t sequence() const;
    std::uint32_t acknowledged() const;
    std::optional<std::string_view> payload() const;  // None if it is cut short.
    std::string reset() const;

    std::string answer(std::string_view datagram) const;  // For UDP.

    Address source{}, destination{};
    std::uint8_t protocol = 0;
    std::uint16_t source_port = 0, destination_port = 0;  // 0 for other than TCP and UDP.
    std::string_view transport;                           // From its header on.
    bool is_whole = true;
};

// Gives a TCP or UDP packet of IPv4 the addresses and ports of `wanted`, and mends its checksums.
void readdress(std::span<char> bytes, const Packet& wanted);

struct Question {
    static constexpr std::uint16_t v4 = 1, v6 = 28;  // Types.
    enum class Outcome : std::uint8_t { found = 0, failed = 2, no_such_name = 3 };

    static std::optional<Question> parse(std::string_view query);
    std::string answer(Outcome outcome, const std::vector<Address>& addresses = {}) const;

    std::string name;  // In lower case. It may hold any bytes.
    std::uint16_t type = 0;
    std::string asked;  // The query, to the end of its question.
};

}  // namespace runcell::net
