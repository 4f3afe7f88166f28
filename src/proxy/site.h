// One proxied host: what goes into the requests to it, and what must not come back.
#pragma once

#include <stdexcept>

#include "net/http/reader.h"
#include "net/policy/policy.h"
#include "proxy/masker.h"

namespace runcell::proxy {

// The proxy answers in the server's place.
class Refusal : public std::runtime_error {
public:
    static constexpr unsigned bad_request = 400, forbidden = 403, misdirected = 421, bad_gateway = 502;

    Refusal(unsigned given_status, const std::string& reason)
        : std::runtime_error(reason), status(given_status) {}

    std::string text() const { return std::string("runcell: ") + what() + '\n'; }

    unsigned status;
};

struct Secret {
    std::string placeholder, value;
};

// The value, and the forms that JSON, a URL and base64 give it.
Patterns patterns_of(const std::string& value);

struct Site {
    // Each throws a Refusal for what may not pass.
    void prepare_request(net::http::Headers& headers) const;
    void prepare_reply(net::http::Headers& headers, bool has_body) const;

    net::ProxiedHost place;
    std::vector<Secret> secrets;
    const Patterns& masked;  // Those of every site's secrets.
};

}  // namespace runcell::proxy
