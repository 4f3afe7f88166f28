#include "net/netlink/netlink.h"

#include <sys/socket.h>

#include <optional>

#include "base/error.h"
#include "base/extent.h"

namespace runcell::net::netlink {
namespace {

// The kernel allocates as much for each part of a dump as it is offered, and more only for a longer message.
constexpr std::size_t usual_datagram_size = 7872;

std::size_t aligned(std::size_t size) {
    return round_up(size, NLMSG_ALIGNTO);
}

std::string_view after(std::string_view bytes, std::size_t size) {
    return bytes.substr(std::min(aligned(size), bytes.size()));
}

// Calls visit(header, body) for each message of the next datagram. False if there is none.
bool receive(const Fd& socket, auto visit) {
    const ssize_t size = ::recv(socket.get(), nullptr, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
    if (size < 0 && errno == EAGAIN) return false;
    std::string buffer(std::max<std::size_t>(check(size, "read from netlink"), usual_datagram_size), '\0');
    const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    for (std::string_view rest(buffer.data(), check(count, "read from netlink")); !rest.empty();) {
        const auto header = front<nlmsghdr>(rest);
        if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size())
            fail("a netlink message is cut short");
        visit(header, rest.substr(sizeof header, header.nlmsg_len - sizeof header));
        rest = after(rest, header.nlmsg_len);
    }
    return true;
}

}  // namespace

std::string attribute(std::uint16_t type, std::string_view payload) {
    const std::size_t size = sizeof(nlattr) + payload.size();
    if (size > UINT16_MAX) fail("a netlink attribute of {} bytes is too long", size);
    std::string bytes = bytes_of(nlattr{static_cast<std::uint16_t>(size), type}).append(payload);
    bytes.resize(aligned(size));
    return bytes;
}

std::string nested(std::uint16_t type, std::string_view attributes) {
    return attribute(type | NLA_F_NESTED, attributes);
}

std::string text(std::uint16_t type, std::string_view value) {
    return attribute(type, std::string(value) + '\0');
}

std::string number(std::uint16_t type, std::uint32_t value) {
    return attribute(type, bytes_of(value));
}

Attributes::Attributes(std::string_view body, std::size_t header_size) {
    for (std::string_view rest = after(body, header_size); !rest.empty();) {
        const auto header = front<nlattr>(rest);
        if (header.nla_len < sizeof header || header.nla_len > rest.size())
            fail("a netlink attribute is cut short");
        items_.emplace_back(header.nla_type & NLA_TYPE_MASK,
                            rest.substr(sizeof header, header.nla_len - sizeof header));
        rest = after(rest, header.nla_len);
    }
}

std::string_view Attributes::operator[](std::uint16_t type) const {
    for (const auto& [found, payload] : items_) {
        if (found == type) return payload;
    }
    return {};
}

std::string Attributes::text(std::uint16_t type) const {
    const std::string_view payload = (*this)[type];
    return std::string(payload.substr(0, payload.find('\0')));
}

std::vector<std::string_view> Attributes::all() const {
    std::vector<std::string_view> payloads;
    payloads.reserve(items_.size());
    for (const auto& [type, payload] : items_) payloads.push_back(payload);
    return payloads;
}

std::string Attributes::only(std::initializer_list<std::uint16_t> types) const {
    std::string kept;
    for (const auto& [type, payload] : items_) {
        if (std::ranges::count(types, type) > 0) kept += attribute(type, payload);
    }
    return kept;
}

Socket::Socket(int protocol)
    : socket_(check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol), "make a netlink socket")) {}

void Socket::send(const std::vector<Request>& requests) const {
    std::string datagram;
    std::uint32_t sequence = 0;
    for (const Request& request : requests) {
        const auto size = static_cast<std::uint32_t>(sizeof(nlmsghdr) + request.body.size());
        const auto flags = static_cast<std::uint16_t>(request.flags | NLM_F_REQUEST);
        datagram += bytes_of(nlmsghdr{size, request.type, flags, sequence++}) + request.body;
        datagram.resize(aligned(datagram.size()));
    }
    check(::send(socket_.get(), datagram.data(), datagram.size(), 0), requests.front().action);
}

// The kernel has acted, and queued any complaint, by the time that the call to send returns.
void Socket::perform(const std::vector<Request>& requests) const {
    send(requests);
    int code = 0;
    std::size_t culprit = 0;
    const auto note = [&](const nlmsghdr& header, std::string_view body) {
        if (header.nlmsg_type != NLMSG_ERROR || code != 0) return;
        code = -front<nlmsgerr>(body).error;
        culprit = header.nlmsg_seq;
    };
    while (receive(socket_, note)) continue;
    if (code != 0) throw SystemError(code, requests.at(culprit).action);
}

// Each read makes the kernel queue the next part.
std::vector<std::string> Socket::dump(std::uint16_t type, std::string body) const {
    const std::string action = "read the network's state";
    send({{type, NLM_F_DUMP, std::move(body), action}});
    std::vector<std::string> replies;
    std::optional<int> result;
    const auto collect = [&](const nlmsghdr& header, std::string_view reply) {
        if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR) {
            result = front<int>(reply);
        } else {
            replies.emplace_back(reply);
        }
    };
    while (!result && receive(socket_, collect)) continue;
    if (result != 0) throw SystemError(-result.value_or(-EIO), action);
    return replies;
}

void Socket::subscribe(std::initializer_list<unsigned> groups) const {
    sockaddr_nl address{.nl_family = AF_NETLINK};
    for (const unsigned group : groups) address.nl_groups |= 1U << (group - 1);
    check(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "watch the network");
}

bool Socket::discard_events() const {
    bool any = false;
    // ENOBUFS says that some were lost.
    while (::recv(socket_.get(), nullptr, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS) any = true;
    return any;
}

}  // namespace runcell::net::netlink
