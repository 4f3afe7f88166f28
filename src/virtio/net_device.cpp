#include "virtio/net_device.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/virtio_ids.h>

#include <array>

namespace runcell::virtio {
namespace {

// <linux/virtio_net.h> is not valid C++.
constexpr std::uint64_t checksums = 1 << 0 | 1 << 1;
constexpr std::uint64_t has_address = 1 << 5;
constexpr std::uint64_t tcp_segments_to_guest = 1 << 7 | 1 << 8 | 1 << 9;
constexpr std::uint64_t tcp_segments_from_guest = 1 << 11 | 1 << 12 | 1 << 13;

// What comes before the tag. It is copied; the rest of a frame moves between guest memory and the port.
struct Front {
    NetHeader header;
    std::array<std::uint8_t, 2 * ETH_ALEN> addresses{};

    iovec as_seen_by(NetDevice::Framing framing) {
        if (framing == NetDevice::Framing::plain) return {addresses.data(), addresses.size()};
        return {this, sizeof *this};
    }
};

struct Tag {
    std::uint16_t protocol, control;  // Big-endian.
};

constexpr std::size_t smallest_frame = sizeof(Front) + sizeof(Tag) + sizeof(ethhdr::h_proto);
constexpr std::size_t largest_frame = smallest_frame + sizeof(Tag) + ETH_MAX_MTU;
constexpr std::uint16_t tag_mask = 0xfff;

// Offsets in the header count from the start of the frame.
void shift_offsets(NetHeader& header, int distance) {
    const auto shift = [&](std::uint16_t& offset) { offset = static_cast<std::uint16_t>(offset + distance); };
    if ((header.flags & NetHeader::needs_checksum) != 0) shift(header.checksum_start);
    if (header.header_length != 0) shift(header.header_length);
}

// The host's kernel checks the rest, but knows kinds of segmentation that were never offered.
bool is_acceptable(const NetHeader& header, NetDevice::Framing framing) {
    if (framing == NetDevice::Framing::plain) return header.flags == 0 && header.segmentation == 0;
    const int kind = header.segmentation & ~NetHeader::with_congestion;
    return kind == 0 || kind == NetHeader::tcp_v4 || kind == NetHeader::tcp_v6;
}

}  // namespace

// Without merged buffers a frame takes one chain, of which the host touches only as much as it fills.
Description NetDevice::describe() const {
    return {.type = VIRTIO_ID_NET,
            .queues = 2,
            .queue_size = 128,
            .features = checksums | has_address | tcp_segments_to_guest | tcp_segments_from_guest};
}

std::span<const std::byte> NetDevice::config() const {
    static constexpr std::uint8_t address[ETH_ALEN] = {2, 0, 0, 0, 0, 1};  // No frame carries it.
    return std::as_bytes(std::span(address));
}

void NetDevice::activate(const Activation& activation) {
    Queue& to_guest = activation.queue(0);
    Queue& from_guest = activation.queue(1);
    to_guest_watch_ = loop_.watch(to_guest.kick(), EPOLLIN, [this](std::uint32_t) {
        clear_event(to_guest_->kick());
        guest_has_room_ = true;
        update_watches();
    });
    // Each kick is an edge, which saves the call that would clear it.
    from_guest_watch_ =
        loop_.watch(from_guest.kick(), EPOLLIN | EPOLLET, [this](std::uint32_t) { take_frames(); });
    to_guest_ = &to_guest;
    from_guest_ = &from_guest;
    guest_has_room_ = true;
    update_watches();
}

void NetDevice::deactivate() {
    to_guest_watch_ = {};
    from_guest_watch_ = {};
    to_guest_ = from_guest_ = nullptr;
    guest_has_room_ = false;
    for (auto& [tag, port] : ports_) port.full = false;
    update_watches();
}

void NetDevice::attach(std::uint16_t tag, Fd frames, Framing framing) {
    detach(tag);
    Port& port = ports_[tag];
    port.frames = std::move(frames);
    port.framing = framing;
    port.watch = loop_.watch(port.frames, 0, [this, tag](std::uint32_t events) { on_port(tag, events); });
    update_watches();
}

void NetDevice::detach(std::uint16_t tag) {
    const auto port = ports_.extract(tag);
    if (port && port.mapped().full) signal_event(from_guest_->kick());
}

void NetDevice::on_port(std::uint16_t tag, std::uint32_t events) {
    if ((events & (EPOLLERR | EPOLLHUP)) != 0) return detach(tag);
    Port& port = ports_.at(tag);
    if ((events & EPOLLOUT) != 0 && std::exchange(port.full, false)) take_frames();
    if ((events & EPOLLIN) != 0 && guest_has_room_) give_frames(tag, port);
    update_watches();
}

// While the guest has no room, frames wait in their port, which drops what it cannot hold.
void NetDevice::update_watches() {
    for (auto& [tag, port] : ports_) {
        port.watch.set_events((guest_has_room_ ? std::uint32_t{EPOLLIN} : 0) |
                              (port.full ? std::uint32_t{EPOLLOUT} : 0));
    }
}

void NetDevice::take_frames() {
    unsigned budget = from_guest_->size();
    for (; budget > 0; --budget) {
        std::optional<Chain> chain = from_guest_->pop();
        if (!chain) break;
        if (!send_frame(std::move(chain->readable))) {
            from_guest_->unpop();
            update_watches();
            break;
        }
        from_guest_->push(*chain, 0);
    }
    from_guest_->notify();
    if (budget == 0) signal_event(from_guest_->kick());  // The rest waits its turn on the loop.
}

// False if the frame must wait. One that is malformed or has no port is dropped, as on a wire.
bool NetDevice::send_frame(ScatterList frame) {
    if (frame.size() < smallest_frame || frame.size() > largest_frame) return true;
    auto front = frame.read<Front>();
    const auto tag = frame.read<Tag>();
    const auto found = ports_.find(ntohs(tag.control) & tag_mask);
    if (tag.protocol != htons(ETH_P_8021Q) || found == ports_.end()) return true;
    Port& port = found->second;
    front.header.flags &= NetHeader::needs_checksum;
    if (!is_acceptable(front.header, port.framing)) return true;
    shift_offsets(front.header, -int{sizeof tag});

    pieces_.assign({front.as_seen_by(port.framing)});
    pieces_.insert(pieces_.end(), frame.pieces().begin(), frame.pieces().end());
    port.full =
        ::writev(port.frames.get(), pieces_.data(), static_cast<int>(pieces_.size())) < 0 && errno == EAGAIN;
    return !port.full;
}

void NetDevice::give_frames(std::uint16_t tag, const Port& port) {
    for (unsigned count = 0; count < to_guest_->size() && give_frame(tag, port);) ++count;
    to_guest_->notify();
}

// Says whether there may be more.
bool NetDevice::give_frame(std::uint16_t tag, const Port& port) {
    std::optional<Chain> chain = to_guest_->pop();
    guest_has_room_ = chain.has_value();
    if (!chain) return false;
    ScatterList room = chain->writable;
    if (room.size() < smallest_frame || room.pieces().size() > Queue::chain_limit / 2) {
        to_guest_->mark_broken("a network receive buffer is too small or in too many pieces");
        return false;
    }
    ScatterList room_for_front = room.take(sizeof(Front) + sizeof(Tag));

    Front front;
    const iovec front_piece = front.as_seen_by(port.framing);
    std::byte excess{};  // Filled only by a frame that does not fit.
    pieces_.assign({front_piece});
    pieces_.insert(pieces_.end(), room.pieces().begin(), room.pieces().end());
    pieces_.push_back({&excess, sizeof excess});
    const ssize_t count = ::readv(port.frames.get(), pieces_.data(), static_cast<int>(pieces_.size()));
    const std::size_t rest = std::max<ssize_t>(count - static_cast<ssize_t>(front_piece.iov_len), 0);
    if (rest == 0 || rest > room.size()) {
        to_guest_->unpop(std::move(chain));
        return count > 0;
    }
    shift_offsets(front.header, sizeof(Tag));
    front.header.buffers = 1;
    room_for_front.write(front);
    room_for_front.write(Tag{htons(ETH_P_8021Q), htons(tag)});
    before_input();
    to_guest_->push(*chain, sizeof(Front) + sizeof(Tag) + rest);
    return true;
}

}  // namespace runcell::virtio
