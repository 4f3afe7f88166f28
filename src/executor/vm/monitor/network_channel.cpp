#include "executor/vm/monitor/network_channel.h"

#include "base/socket.h"
#include "base/text.h"

namespace runcell::executor::vm {

using protocol::Datagram;

NetworkChannel::NetworkChannel(EventLoop& loop, Fd supervisor, Fd relay, ConnectToGuest connect)
    : connect_(std::move(connect)),
      guest_(loop, protocol::guest_message_limit, [this](std::string_view report) { hear_guest(report); }),
      supervisor_(loop, protocol::host_message_limit,
                  [this](std::string_view configure) {
                      open();
                      configuring_ = true;
                      guest_.send_encoded(configure);
                  }),
      relay_(loop, protocol::guest_message_limit, [this](std::string_view order) {
          if (!guest_.congested() || !std::holds_alternative<Datagram>(decode<protocol::NetworkOrder>(order)))
              guest_.send_encoded(order);
      }) {
    auto [near, far] = make_socket_pair();
    far_end_ = std::move(far);
    guest_.attach(std::move(near));
    supervisor_.attach(std::move(supervisor));
    relay_.attach(std::move(relay));
}

void NetworkChannel::open() {
    if (far_end_) connect_(std::move(far_end_));
}

void NetworkChannel::hear_guest(std::string_view bytes) {
    const auto report = decode<protocol::NetworkReport>(bytes);
    if (const auto* outcome = std::get_if<protocol::Configured>(&report))
        return tell_supervisor(outcome->failure);
    if (const auto* refusal = std::get_if<protocol::OrderRefused>(&report)) {
        if (configuring_) tell_supervisor(refusal->reason);
        return;
    }
    if (relay_.attached() && (!relay_.congested() || !std::holds_alternative<Datagram>(report)))
        relay_.send_encoded(bytes);
}

void NetworkChannel::tell_supervisor(std::string_view failure) {
    if (!std::exchange(configuring_, false)) fail("network: the guest answered what was not asked");
    supervisor_.send(protocol::Configured{printable(failure.substr(0, 500))});
}

}  // namespace runcell::executor::vm
