// How every message is delimited on a stream socket:
//
//     size of the body (4 bytes) | status (4 bytes) | body
//
// Only a Channel's frames have the status, since only there does one message answer another.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/archive.h"

namespace runcell::frame {

using Size = std::uint32_t;

struct Status {
    std::uint16_t is_failure = 0;  // The body is then the reason, as text.
    Revision revision = 0;         // The sender's. Revision 0 takes any other value for a failure.
};

inline std::string make(std::string_view body, const std::optional<Status>& status = {}) {
    return encode(static_cast<Size>(body.size())).append(status ? encode(*status) : "").append(body);
}

inline Size body_size(std::string_view frame, std::size_t limit) {
    const auto size = decode<Size>(frame.substr(0, sizeof(Size)));
    if (size > limit) fail("a message of {} bytes is over the limit of {}", size, limit);
    return size;
}

}  // namespace runcell::frame
