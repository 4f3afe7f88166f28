// Blots secrets out of a stream, byte for byte, so that every length that was announced stays true.
#pragma once

#include <deque>
#include <string>
#include <vector>

namespace runcell::proxy {

using Patterns = std::vector<std::string>;

void mask(std::string& text, const Patterns& patterns);

class Masker {
public:
    explicit Masker(const Patterns& patterns) : patterns_(patterns) {}

    void add(std::string_view bytes) { held_ += bytes; }
    void add_framing(std::string bytes);  // It keeps its place, and a secret may go on across it.

    // All but an end that may turn out to be the start of a secret.
    std::string take();
    std::string take_all();

    std::size_t pieces_held() const { return framing_.size(); }

private:
    std::string take_first(std::size_t count);

    const Patterns& patterns_;
    std::string held_;
    std::deque<std::pair<std::size_t, std::string>> framing_;  // Each before that byte.
};

// The same for the frames that a WebSocket's server sends (RFC 6455, 5.2).
class WebSocketMasker {
public:
    explicit WebSocketMasker(const Patterns& patterns) : patterns_(patterns), masker_(patterns) {}

    std::string pass(std::string_view bytes);

private:
    bool take_frame_head(std::string_view& rest);

    const Patterns& patterns_;
    Masker masker_;
    std::string unread_;
    std::uint64_t payload_left_ = 0;
    bool ends_message_ = true;
};

}  // namespace runcell::proxy
