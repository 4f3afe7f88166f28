// Follows the TCP connections that only a name allows, so that none asks its server for another site.
// The server must get the very bytes that were read here, whatever a hostile sender repeats or reorders.
#pragma once

#include <functional>
#include <map>

#include "net/policy/packet.h"
#include "net/policy/site_reader.h"

namespace runcell::net {

class SiteCheck {
public:
    enum class Verdict { pass, drop, refuse };

    // Given each site that is asked for, or an empty name if a connection's cannot be told.
    using Judge = std::function<bool(const std::string& site)>;

    Verdict sees_going_out(const Packet& segment, const Judge& allows);

    // Only the server's acceptance begins a connection: the client could send a SYN that is to be ignored.
    void sees_acceptance(const Packet& segment);
    void sees_coming_in(const Packet& segment);

private:
    using Ends = std::tuple<Address, std::uint16_t, Address, std::uint16_t>;  // The client's first.

    struct Connection {
        std::uint32_t first = 0;             // The number of its first byte.
        std::uint32_t received = 0;          // The server has all before this.
        std::string on_the_way;              // What has been read from there on.
        std::unique_ptr<SiteReader> reader;  // Until no more can name a site.
    };

    Connection* find(const Ends& ends);
    void bound_memory(std::size_t added);

    std::map<Ends, Connection> connections_, earlier_connections_;
    std::size_t added_ = 0;
};

}  // namespace runcell::net
