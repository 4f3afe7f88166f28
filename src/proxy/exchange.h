// What the proxy does with the bytes of one connection, apart from moving them.
#pragma once

#include <array>
#include <memory>

#include "proxy/site.h"

namespace runcell::proxy {

enum Side : std::uint8_t { client, server };

inline Side other_than(Side side) {
    return side == client ? server : client;
}

class Exchange {
public:
    static constexpr std::size_t backlog_limit = 256 << 10;

    virtual ~Exchange() = default;

    // Throws if the connection must end, once the output has been sent.
    virtual void receive(Side from, std::string_view bytes) = 0;
    virtual void receive_end_of_server() = 0;

    virtual void refill() {}                            // Output has been sent.
    virtual bool owes_client() const { return false; }  // More than is in its output.

    std::array<std::string, 2> output;  // For each side.
};

std::unique_ptr<Exchange> make_http1_exchange(const Site& site);
std::unique_ptr<Exchange> make_http2_exchange(const Site& site);

std::string as_http1_reply(const Refusal& refusal);

}  // namespace runcell::proxy
