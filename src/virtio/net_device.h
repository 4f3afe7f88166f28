// One virtio-net device for all of a guest's interfaces. Towards the guest each frame has an 802.1Q tag,
// which names the port on the host that it belongs to. The ports see no tag.
#pragma once

#include <cstdint>
#include <map>

#include "base/event_loop.h"
#include "virtio/device.h"

namespace runcell::virtio {

// Section 5.1.6 of the virtio specification.
struct NetHeader {
    static constexpr std::uint8_t needs_checksum = 1, checksum_valid = 2;          // Flags.
    static constexpr std::uint8_t tcp_v4 = 1, tcp_v6 = 4, with_congestion = 0x80;  // Segmentation.

    std::uint8_t flags = 0;
    std::uint8_t segmentation = 0;
    std::uint16_t header_length = 0;
    std::uint16_t segment_size = 0;
    std::uint16_t checksum_start = 0;
    std::uint16_t checksum_offset = 0;
    std::uint16_t buffers = 0;
};

class NetDevice final : public Device {
public:
    enum class Framing : std::uint8_t {
        offloaded,  // A tap whose frames start with a NetHeader.
        plain,      // A socket of whole frames, with their checksums.
    };

    explicit NetDevice(EventLoop& loop) : loop_(loop) {}

    // `frames` must not block. It replaces any port that has the tag.
    void attach(std::uint16_t tag, Fd frames, Framing framing);
    void detach(std::uint16_t tag);

    Description describe() const override;
    std::span<const std::byte> config() const override;
    void activate(const Activation& activation) override;
    void deactivate() override;
    void persist(Archive& /*archive*/) override {
    }  // No chain is held between events; ports are attached afresh.

private:
    struct Port {
        Fd frames;
        Framing framing = Framing::plain;
        bool full = false;  // The next frame from the guest waits for room here.
        EventLoop::Watch watch;
    };

    void on_port(std::uint16_t tag, std::uint32_t events);
    void update_watches();
    void take_frames();
    bool send_frame(ScatterList frame);
    void give_frames(std::uint16_t tag, const Port& port);
    bool give_frame(std::uint16_t tag, const Port& port);

    EventLoop& loop_;
    Queue* to_guest_ = nullptr;
    Queue* from_guest_ = nullptr;
    EventLoop::Watch to_guest_watch_;
    EventLoop::Watch from_guest_watch_;
    bool guest_has_room_ = false;
    std::map<std::uint16_t, Port> ports_;
    std::vector<iovec> pieces_;  // Of the frame in hand; a member so that it is allocated once.
};

}  // namespace runcell::virtio
