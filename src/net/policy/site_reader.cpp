#include "net/policy/site_reader.h"

#include "base/byte_reader.h"
#include "base/text.h"

namespace runcell::net {
namespace {

constexpr char handshake_record = 22;

bool may_begin_text(char byte) {
    return (byte >= ' ' && byte <= '~') || byte == '\r' || byte == '\n' || byte == '\t';
}

// RFC 8446, 5.1: a message may be spread over several records.
std::optional<std::string> first_handshake_message(ByteReader records) {
    constexpr std::size_t record_head = 5, message_head = 4;
    std::string message;
    while (records.rest().size() >= record_head) {
        if (records.take(3).front() != handshake_record) fail("a TLS hello is interrupted");
        const std::size_t size = records.number(2);
        message += records.take(std::min(size, records.rest().size()));
        if (message.size() < message_head) continue;
        const std::size_t whole = message_head + ByteReader(std::string_view(message).substr(1)).number(3);
        if (message.size() >= whole) return message.substr(0, whole);
    }
    return std::nullopt;
}

// RFC 8446, 4.1.2, and RFC 6066, 3.
std::vector<std::string> names_in_hello(ByteReader hello) {
    constexpr std::size_t client_hello = 1, server_name = 0, version_and_random = 34;
    if (hello.number(1) != client_hello) fail("TLS does not begin with a hello");
    hello.take(3 + version_and_random);
    for (const std::size_t size_of_length : {1, 2, 1}) hello.counted(size_of_length);
    std::vector<std::string> names;
    for (ByteReader extensions = hello.counted(2); !extensions.rest().empty();) {
        const std::size_t type = extensions.number(2);
        ByteReader extension = extensions.counted(2);
        if (type != server_name) continue;
        for (ByteReader list = extension.counted(2); !list.rest().empty();) {
            list.take(1);
            names.push_back(http::host_in(list.counted(2).rest()));
        }
    }
    if (names.empty()) fail("a TLS hello names no site");
    return names;
}

void add_sites(const http::Head& head, std::vector<std::string>& sites) {
    const std::vector<std::string> hosts = http::values_of(head.headers, "host");
    if (hosts.empty()) fail("a request names no site");
    for (const std::string& host : hosts) sites.push_back(http::host_in(host));
    std::string_view target = head.target;
    if (target.starts_with('/') || target == "*") return;
    if (const std::size_t scheme = target.find("://"); scheme != std::string::npos)
        target.remove_prefix(scheme + 3);
    sites.push_back(http::host_in(target.substr(0, target.find('/'))));
}

}  // namespace

SiteReader::State SiteReader::recognize() const {
    if (start_.front() == handshake_record) return State::tls;
    if (is_web_) return State::http;
    if (!may_begin_text(start_.front())) return State::done;
    const std::size_t end = start_.find('\n', start_.find_first_not_of("\r\n"));
    if (end == std::string::npos) return State::unknown;
    const std::string line = lower_case(start_.substr(0, end));
    const bool is_request = line.find("http/") != std::string::npos || line.find("://") != std::string::npos;
    return is_request ? State::http : State::done;
}

std::vector<std::string> SiteReader::read_requests(std::string_view bytes) {
    requests_.add(bytes);
    std::vector<std::string> sites;
    while (!requests_.is_between_messages() || !requests_.unread().empty()) {
        // A server that had not switched would take this for a bad request, and hang up.
        if (may_switch_ && requests_.is_between_messages() && !may_begin_text(requests_.unread().front())) {
            state_ = State::done;
            break;
        }
        const std::optional<http::Reader::Part> part = requests_.next();
        if (!part) break;
        if (const auto* head = std::get_if<http::Head>(&*part)) {
            add_sites(*head, sites);
            may_switch_ = head->method == "CONNECT" || !http::values_of(head->headers, "upgrade").empty();
        }
    }
    return sites;
}

std::vector<std::string> SiteReader::read(std::string_view bytes) {
    if (bytes.empty() || is_done()) return {};
    if (state_ == State::http) return read_requests(bytes);
    start_ += bytes;
    if (state_ == State::unknown) state_ = recognize();
    if (state_ == State::http) return read_requests(std::exchange(start_, {}));
    const auto hello = state_ == State::tls ? first_handshake_message(ByteReader(start_)) : std::nullopt;
    if (!hello) {
        if (!is_done() && start_.size() > http::Reader::head_limit) fail("a first message is too long");
        return {};
    }
    state_ = State::done;
    return names_in_hello(ByteReader(*hello));
}

}  // namespace runcell::net
