#include "net/policy/frame_filter.h"

#include <linux/if_ether.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace runcell::net {
namespace {

// False if there is no room. One that fails otherwise is lost, as on a wire.
bool put(const Fd& frames, std::string_view frame) {
    return ::write(frames.get(), frame.data(), frame.size()) >= 0 || errno != EAGAIN;
}

}  // namespace

std::pair<Fd, Fd> make_frame_sockets() {
    int ends[2];
    check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends),
          "make a pair of sockets");
    return {Fd(ends[0]), Fd(ends[1])};
}

FrameFilter::FrameFilter(PolicyFilter& policy_filter, Fd inside, const Fd& outside)
    : policy_filter_(policy_filter),
      inside_frames_(std::make_shared<Fd>(std::move(inside))),
      inside_{*inside_frames_},
      outside_{outside} {
    inside_.watch = policy_filter.loop().watch(
        inside_.frames, EPOLLIN, [this](std::uint32_t events) { on_ready(inside_, outside_, events); });
    outside_.watch = policy_filter.loop().watch(
        outside_.frames, EPOLLIN, [this](std::uint32_t events) { on_ready(outside_, inside_, events); });
}

void FrameFilter::on_ready(Side& side, Side& other, std::uint32_t events) {
    if ((events & (EPOLLERR | EPOLLHUP)) != 0) {
        side.watch = {};
        other.watch = {};
        return;
    }
    if (!side.waiting.empty() && put(side.frames, side.waiting)) side.waiting.clear();
    char buffer[ETH_HLEN + ETH_MAX_MTU];
    for (int turns = 0; turns < 64 && may_read(side); ++turns) {
        const ssize_t size = ::read(side.frames.get(), buffer, sizeof buffer);
        if (size <= 0) break;
        Side* const target = route(std::span(buffer, size), &side == &inside_);
        const std::string_view frame(buffer, size);
        if (target != nullptr && !put(target->frames, frame)) target->waiting = frame;
    }
    for (Side* each : {&side, &other})
        each->watch.set_events((may_read(*each) ? std::uint32_t{EPOLLIN} : 0) |
                               (each->waiting.empty() ? 0 : std::uint32_t{EPOLLOUT}));
}

// A frame from inside may go either way.
bool FrameFilter::may_read(const Side& side) const {
    return inside_.waiting.empty() && (&side == &outside_ || outside_.waiting.empty());
}

FrameFilter::Side* FrameFilter::route(std::span<char> frame, bool leaving) {
    if (frame.size() <= ETH_HLEN) return nullptr;
    const auto byte = [&](std::size_t at) { return static_cast<std::uint8_t>(frame[at]); };
    const int type = byte(ETH_HLEN - 2) << 8 | byte(ETH_HLEN - 1), version = byte(ETH_HLEN) >> 4;
    const bool is_ip = (type == ETH_P_IP && version == 4) || (type == ETH_P_IPV6 && version == 6);
    if (!is_ip)
        return !leaving ? &inside_ : type == ETH_P_ARP && frame.size() <= ETH_ZLEN ? &outside_ : nullptr;

    ProxyRoutes& routes = policy_filter_.proxy_routes();
    const std::span<char> packet = frame.subspan(ETH_HLEN);
    if (!leaving) {
        policy_filter_.sees_coming_in({packet.data(), packet.size()});
        routes.route_in(packet);
        return &inside_;
    }
    std::string answering(frame.data(), ETH_HLEN);
    std::swap_ranges(answering.begin(), answering.begin() + ETH_ALEN, answering.begin() + ETH_ALEN);
    if (routes.route_out(packet)) {
        std::ranges::copy(answering, frame.begin());
        return &inside_;
    }
    const auto reply = [answering, &routes, inside = std::weak_ptr(inside_frames_)](std::string answer) {
        routes.route_in(answer);
        if (const auto frames = inside.lock()) put(*frames, answering + answer);
    };
    return policy_filter_.lets_out({packet.data(), packet.size()}, reply) ? &outside_ : nullptr;
}

}  // namespace runcell::net
