#include "net/policy/packet.h"

#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "net/checksum.h"

namespace runcell::net {
namespace {

constexpr std::size_t v4_header_size = 20, v6_header_size = 40, tcp_header_size = 20, udp_header_size = 8,
                      dns_header_size = 12;

std::uint32_t number_at(std::string_view bytes, std::size_t offset, std::size_t size) {
    std::uint32_t number = 0;
    for (const unsigned char byte : bytes.substr(offset, size)) number = number << 8 | byte;
    return number;
}

std::string number(std::size_t value, std::size_t size) {
    std::string bytes;
    while (size-- > 0) bytes += static_cast<char>(value >> 8 * size);
    return bytes;
}

std::string bytes_of(const Address& address) {
    return {address.begin() + (is_v4(address) ? 12 : 0), address.end()};
}

std::string checksum(std::string_view bytes) {
    return number(ntohs(checksum_from(sum_of(bytes))), 2);
}

// `rest` is what follows the ports.
std::string reply_to(const Packet& packet, const std::string& rest, std::size_t checksum_offset) {
    std::string segment = number(packet.destination_port, 2) + number(packet.source_port, 2) + rest;
    const std::string addresses = bytes_of(packet.destination) + bytes_of(packet.source);
    const std::string protocol = number(packet.protocol, 1), hops = number(64, 1);
    segment.replace(checksum_offset, 2,
                    checksum(addresses + number(packet.protocol, 2) + number(segment.size(), 2) + segment));
    if (!is_v4(packet.source))
        return number(6 << 28, 4) + number(segment.size(), 2) + protocol + hops + addresses + segment;
    const std::string front =
        number(0x4500, 2) + number(v4_header_size + segment.size(), 2) + number(0, 4) + hops + protocol;
    return front + checksum(front + addresses) + addresses + segment;
}

}  // namespace

std::optional<Packet> Packet::parse(std::string_view bytes) {
    Packet packet;
    const auto describe = [&](std::size_t protocol_at, std::size_t header_size, std::size_t address_size,
                              std::size_t size) {
        packet.protocol = static_cast<std::uint8_t>(bytes[protocol_at]);
        packet.source = address_from(bytes.substr(header_size - 2 * address_size, address_size));
        packet.destination = address_from(bytes.substr(header_size - address_size, address_size));
        packet.transport = bytes.substr(header_size, size - header_size);
        packet.is_whole = size <= bytes.size();
    };
    if (bytes.size() >= v4_header_size && bytes[0] == 0x45) {
        if ((number_at(bytes, 6, 2) & 0x3fff) != 0 || number_at(bytes, 2, 2) < v4_header_size)
            return std::nullopt;
        describe(9, v4_header_size, 4, number_at(bytes, 2, 2));
    } else if (bytes.size() >= v6_header_size && (bytes[0] & 0xf0) == 0x60) {
        describe(6, v6_header_size, 16, v6_header_size + number_at(bytes, 4, 2));
        if (is_v4(packet.source) || is_v4(packet.destination)) return std::nullopt;
    } else {
        return std::nullopt;
    }
    if (packet.transport.size() < (packet.protocol == IPPROTO_TCP ? tcp_header_size : udp_header_size))
        return std::nullopt;
    if (packet.protocol == (is_v4(packet.source) ? int{IPPROTO_ICMP} : int{IPPROTO_ICMPV6})) return packet;
    if (packet.protocol != IPPROTO_TCP && packet.protocol != IPPROTO_UDP) return std::nullopt;
    packet.source_port = static_cast<std::uint16_t>(number_at(packet.transport, 0, 2));
    packet.destination_port = static_cast<std::uint16_t>(number_at(packet.transport, 2, 2));
    return packet;
}

bool Packet::opens_connection() const {
    return protocol == IPPROTO_TCP && (transport[13] & (TH_SYN | TH_ACK)) == TH_SYN;
}

bool Packet::finds_neighbours() const {
    const std::uint32_t type = number_at(transport, 0, 1);
    return protocol == IPPROTO_ICMPV6 && transport.size() <= 40 &&
           (type == ND_ROUTER_SOLICIT || type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT);
}

bool Packet::has_flag(std::uint8_t flag) const {
    return (transport[13] & flag) != 0;
}

std::uint32_t Packet::sequence() const {
    return number_at(transport, 4, 4);
}

std::uint32_t Packet::acknowledged() const {
    return number_at(transport, 8, 4);
}

std::optional<std::string_view> Packet::payload() const {
    const std::size_t start = (number_at(transport, 12, 1) >> 4) * 4;
    if (!is_whole || start < tcp_header_size || start > transport.size()) return std::nullopt;
    return transport.substr(start);
}

// RFC 9293, 3.10.7.1.
std::string Packet::reset() const {
    const std::string numbers = opens_connection() ? number(0, 4) + number(sequence() + 1, 4)
                                                   : number(acknowledged(), 4) + number(0, 4);
    const std::size_t flags = opens_connection() ? TH_RST | TH_ACK : TH_RST;
    return reply_to(*this, numbers + number(5 << 12 | flags, 2) + number(0, 6), 16);
}

// RFC 1624: the complements of the old checksum and of the old words, and the new words, sum to the new one.
void readdress(std::span<char> bytes, const Packet& wanted) {
    constexpr std::size_t addresses_at = 12, addresses_size = 8, header_checksum_at = 10;
    const std::string fresh = bytes_of(wanted.source) + bytes_of(wanted.destination) +
                              number(wanted.source_port, 2) + number(wanted.destination_port, 2);
    const auto mend = [&](std::size_t checksum_at, std::size_t covered) {
        std::string old = std::string(&bytes[checksum_at], 2).append(&bytes[addresses_at], covered);
        for (char& byte : old) byte = static_cast<char>(~byte);
        std::ranges::copy(checksum(old + fresh.substr(0, covered)), &bytes[checksum_at]);
    };
    const bool is_tcp = wanted.protocol == IPPROTO_TCP;
    const std::size_t checksum_at = v4_header_size + (is_tcp ? 16 : 6);
    mend(header_checksum_at, addresses_size);
    if (is_tcp || bytes[checksum_at] != 0 || bytes[checksum_at + 1] != 0) mend(checksum_at, fresh.size());
    std::ranges::copy(fresh, &bytes[addresses_at]);
}

std::string Packet::answer(std::string_view datagram) const {
    return reply_to(*this,
                    number(udp_header_size + datagram.size(), 2) + number(0, 2) + std::string(datagram), 6);
}

std::optional<Question> Question::parse(std::string_view query) {
    if (query.size() < dns_header_size || (query[2] & 0xf8) != 0 || number_at(query, 4, 2) != 1)
        return std::nullopt;
    Question question;
    std::size_t at = dns_header_size;
    for (std::size_t size = 0; (size = number_at(query, at++, 1)) != 0; at += size) {
        if (size > 63 || at + size >= query.size() || question.name.size() + size > 253) return std::nullopt;
        if (!question.name.empty()) question.name += '.';
        for (const unsigned char letter : query.substr(at, size))
            question.name += static_cast<char>(std::tolower(letter));
    }
    if (at + 4 > query.size()) return std::nullopt;
    question.type = static_cast<std::uint16_t>(number_at(query, at, 2));
    question.asked = query.substr(0, at + 4);
    return question;
}

std::string Question::answer(Outcome outcome, const std::vector<Address>& addresses) const {
    constexpr std::size_t longest = 512, recursive_answer = 0x8180,
                          name_in_question = 0xc000 | dns_header_size, seconds = 30;
    std::string records;
    std::size_t count = 0;
    for (const Address& address : addresses) {
        const std::string bytes = bytes_of(address);
        const std::string record = number(name_in_question, 2) + number(type, 2) + number(1, 2) +
                                   number(seconds, 4) + number(bytes.size(), 2) + bytes;
        if (asked.size() + records.size() + record.size() > longest) break;
        records += record;
        ++count;
    }
    return asked.substr(0, 2) + number(recursive_answer | static_cast<std::size_t>(outcome), 2) +
           number(1, 2) + number(count, 2) + number(0, 4) + asked.substr(dns_header_size) + records;
}

}  // namespace runcell::net
