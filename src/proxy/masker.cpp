#include "proxy/masker.h"

#include <algorithm>

#include "base/byte_reader.h"

namespace runcell::proxy {

void mask(std::string& text, const Patterns& patterns) {
    for (const std::string& pattern : patterns) {
        for (std::size_t at = 0; (at = text.find(pattern, at)) != std::string::npos; at += pattern.size())
            text.replace(at, pattern.size(), pattern.size(), '*');
    }
}

void Masker::add_framing(std::string bytes) {
    framing_.emplace_back(held_.size(), std::move(bytes));
}

std::string Masker::take_first(std::size_t count) {
    std::string taken;
    std::size_t done = 0;
    for (; !framing_.empty() && framing_.front().first <= count; framing_.pop_front()) {
        const auto& [place, bytes] = framing_.front();
        taken.append(held_, done, place - done).append(bytes);
        done = place;
    }
    taken.append(held_, done, count - done);
    held_.erase(0, count);
    for (auto& [place, bytes] : framing_) place -= count;
    return taken;
}

std::string Masker::take() {
    mask(held_, patterns_);
    std::size_t safe = held_.size();
    for (const std::string& pattern : patterns_) {
        for (std::size_t at = held_.size() - std::min(held_.size(), pattern.size()); at < safe; ++at) {
            if (pattern.starts_with(std::string_view(held_).substr(at))) safe = at;
        }
    }
    return take_first(safe);
}

std::string Masker::take_all() {
    mask(held_, patterns_);
    return take_first(held_.size());
}

bool WebSocketMasker::take_frame_head(std::string_view& rest) {
    constexpr std::size_t last = 0x80, extensions = 0x70, control = 0x08, masked = 0x80, longest_short = 125;
    if (rest.size() < 2) return false;
    ByteReader frame(rest);
    const std::size_t flags = frame.number(1), length = frame.number(1);
    const bool is_control = (flags & control) != 0;
    if ((flags & extensions) != 0 || (length & masked) != 0 || (is_control && length > longest_short))
        fail("a WebSocket's frame cannot be read");
    const std::size_t more = is_control                    ? length
                             : length <= longest_short     ? 0
                             : length == longest_short + 1 ? 2
                                                           : 8;
    if (frame.rest().size() < more) return false;
    std::string head(rest.substr(0, 2)), tail(frame.take(more));
    if (is_control) {
        mask(tail, patterns_);
    } else {
        payload_left_ = tail.empty() ? length : ByteReader(tail).number(more);
        ends_message_ = (flags & last) != 0;
    }
    masker_.add_framing(head + tail);
    rest = frame.rest();
    return true;
}

std::string WebSocketMasker::pass(std::string_view bytes) {
    constexpr std::size_t most_held = 1 << 16;
    std::string passed;
    std::string_view rest = unread_.append(bytes);
    while (payload_left_ > 0 ? !rest.empty() : take_frame_head(rest)) {
        const std::size_t count = std::min<std::uint64_t>(payload_left_, rest.size());
        masker_.add(rest.substr(0, count));
        rest.remove_prefix(count);
        payload_left_ -= count;
        passed += payload_left_ == 0 && ends_message_ ? masker_.take_all() : masker_.take();
        if (masker_.pieces_held() > most_held) fail("a WebSocket's message has too many empty frames");
    }
    unread_ = std::string(rest);
    return passed;
}

}  // namespace runcell::proxy
