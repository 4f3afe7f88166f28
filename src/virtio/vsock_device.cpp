#include "virtio/vsock_device.h"

#include <linux/virtio_ids.h>

namespace runcell::virtio {

using vsock::Header;
using vsock::Operation;

Description VsockDevice::describe() const {
    // The third queue carries events about migration, of which there are none.
    return {.type = VIRTIO_ID_VSOCK, .queues = 3, .queue_size = 128};
}

std::span<const std::byte> VsockDevice::config() const {
    return std::as_bytes(std::span(&vsock::guest_cid, 1));
}

void VsockDevice::activate(const Activation& activation) {
    Queue& to_guest = activation.queue(0);
    Queue& from_guest = activation.queue(1);
    to_guest_watch_ = loop_.watch(to_guest.kick(), EPOLLIN, [this](std::uint32_t) {
        clear_event(to_guest_->kick());
        if (ready_) start_waiting();
        give_packets();
    });
    from_guest_watch_ = loop_.watch(from_guest.kick(), EPOLLIN, [this](std::uint32_t) {
        clear_event(from_guest_->kick());
        const bool was_ready = ready_;
        take_packets();
        give_packets();
        from_guest_->notify();
        if (ready_ == was_ready) return;
        signal_event(to_guest_->kick());
        if (on_guest_ready) on_guest_ready();
    });
    to_guest_ = &to_guest;
    from_guest_ = &from_guest;
    if (ready_) signal_event(to_guest.kick());
}

void VsockDevice::deactivate() {
    to_guest_watch_ = {};
    from_guest_watch_ = {};
    to_guest_ = from_guest_ = nullptr;
    ready_ = false;
    turns_.clear();
    refusals_.clear();
    for (auto& [port, connection] : connections_) connection.lose_guest();
    std::erase_if(connections_, [](const auto& entry) { return entry.second.finished(); });
}

void VsockDevice::persist(Archive& archive) {
    archive(ready_, last_port_, refusals_);
    if (refusals_.size() > refusal_limit) fail("malformed data: too many vsock packets are pending");
}

void VsockDevice::connect(Fd stream, std::uint32_t guest_port, std::string greeting) {
    waiting_.push_back({std::move(stream), guest_port, std::move(greeting)});
    // Put off until the loop's next turn, so that connections made together share one interrupt.
    if (waiting_.size() == 1 && ready_ && to_guest_ != nullptr) signal_event(to_guest_->kick());
}

void VsockDevice::start_waiting() {
    constexpr std::uint32_t any_port = UINT32_MAX;
    for (Waiting& waiting : std::exchange(waiting_, {})) {
        std::uint32_t port = ++last_port_;
        while (port <= call_port || port == any_port || connections_.contains(port)) port = ++last_port_;
        const std::uint32_t credit =
            vsock::Connection::credit_for(!waiting.greeting.empty(), connections_.size());
        connections_.try_emplace(port, loop_, std::move(waiting.stream), port, waiting.guest_port, credit,
                                 std::move(waiting.greeting), [this, port] {
                                     review(port);
                                     if (to_guest_ != nullptr) give_packets();
                                 });
        review(port);
    }
}

void VsockDevice::take_packets() {
    for (unsigned count = 0; count < from_guest_->size(); ++count) {
        std::optional<Chain> chain = from_guest_->pop();
        if (!chain) return;
        if (chain->readable.size() >= sizeof(Header))
            dispatch(chain->readable.read<Header>(), chain->readable);
        from_guest_->push(*chain, 0);
    }
    signal_event(from_guest_->kick());  // The guest can go on for ever; the loop has other work too.
}

void VsockDevice::dispatch(const Header& header, ScatterList& payload) {
    if (header.source_cid != vsock::guest_cid) return;
    const std::uint32_t host_port = header.target_port;
    if (header.target_cid == vsock::host_cid && header.type == vsock::stream_type) {
        const auto found = connections_.find(host_port);
        if (found != connections_.end() && found->second.guest_port() == header.source_port) {
            found->second.receive(header, payload);
            return review(host_port);
        }
        if (host_port == ready_port && header.operation == Operation::request) ready_ = true;
        if (host_port == call_port && header.operation == Operation::request) on_guest_call();
    }
    // A guest that piles up refusals without taking them loses the later ones, and holds up nothing.
    if (header.operation == Operation::reset || refusals_.size() >= refusal_limit) return;
    refusals_.push_back({.source_cid = header.target_cid,
                         .source_port = host_port,
                         .target_port = header.source_port,
                         .type = header.type,
                         .operation = Operation::reset});
}

// Follows anything that happens to a connection.
void VsockDevice::review(std::uint32_t host_port) {
    Open& connection = connections_.at(host_port);
    if (connection.finished()) {
        if (connection.has_turn) std::erase(turns_, host_port);
        connections_.erase(host_port);
    } else if (connection.may_have_packet() && !std::exchange(connection.has_turn, true)) {
        turns_.push_back(host_port);
    }
}

void VsockDevice::give_packets() {
    unsigned count = 0;
    while (count < to_guest_->size() && give_packet()) ++count;
    if (count == to_guest_->size()) signal_event(to_guest_->kick());
    to_guest_->notify();
}

bool VsockDevice::give_packet() {
    if (refusals_.empty() && turns_.empty()) return false;
    std::optional<Chain> chain = to_guest_->pop();
    if (!chain) return false;
    if (chain->writable.size() <= sizeof(Header)) {
        to_guest_->mark_broken("a vsock receive buffer has no room for data");
        return false;
    }
    ScatterList front = chain->writable.take(sizeof(Header));
    const std::optional<Header> header = next_packet(chain->writable);
    if (!header) {
        to_guest_->unpop();
        return false;
    }
    front.write(*header);
    before_input();
    to_guest_->push(*chain, sizeof(Header) + header->length);
    return true;
}

std::optional<Header> VsockDevice::next_packet(const ScatterList& room) {
    std::optional<Header> header;
    if (!refusals_.empty()) {
        header = refusals_.front();
        refusals_.erase(refusals_.begin());
    }
    while (!header && !turns_.empty()) {
        const std::uint32_t port = turns_.front();
        turns_.pop_front();
        Open& connection = connections_.at(port);
        connection.has_turn = false;
        if (connection.may_have_packet()) header = connection.next_packet(room);
        review(port);
    }
    return header;
}

}  // namespace runcell::virtio
