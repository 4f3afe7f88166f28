// Finds which sites a TCP client asks its server for: the name in a TLS hello, or the host of each HTTP
// request.
#pragma once

#include "net/http/reader.h"

namespace runcell::net {

class SiteReader {
public:
    // At the web's own ports nothing else is spoken. Elsewhere another protocol, which names no site, may be.
    explicit SiteReader(std::uint16_t port) : is_web_(port == 80 || port == 443) {}

    // The sites that these next bytes complete. Throws if there is no telling.
    std::vector<std::string> read(std::string_view bytes);

    bool is_done() const { return state_ == State::done; }  // No later byte can name a site.
    std::size_t bytes_held() const { return start_.size() + requests_.unread().size(); }

private:
    enum class State { unknown, tls, http, done };

    State recognize() const;
    std::vector<std::string> read_requests(std::string_view bytes);

    const bool is_web_;
    State state_ = State::unknown;
    std::string start_;
    http::Reader requests_{http::Reader::Kind::requests};
    bool may_switch_ = false;  // The last request asked for another protocol.
};

}  // namespace runcell::net
