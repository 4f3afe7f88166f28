// A guest that sends any packets, in any order, while the host's ends come, talk and go.
#include <sys/socket.h>

#include "base/socket.h"
#include "test/fuzz/fuzzer.h"
#include "test/virtio/ring_driver.h"
#include "virtio/vsock_device.h"

namespace runcell::fuzz {
namespace {

using namespace virtio;
using Driver = test::RingDriver;

constexpr std::uint32_t guest_port = 1;
constexpr unsigned most_streams = 4;

vsock::Header any_header(Input& input) {
    const auto unless_odd = [&](unsigned right) { return right ^ mostly_below<std::uint8_t>(input, 1); };
    return {.source_cid = unless_odd(vsock::guest_cid),
            .target_cid = unless_odd(vsock::host_cid),
            .source_port = unless_odd(guest_port),
            .target_port = mostly_below<std::uint32_t>(input, VsockDevice::call_port + most_streams + 1),
            .length = mostly_below<std::uint32_t>(input, Driver::buffer_size),
            .type = static_cast<std::uint16_t>(unless_odd(vsock::stream_type)),
            .operation = vsock::Operation{mostly_below<std::uint16_t>(input, 8)},
            .flags = mostly_below<std::uint32_t>(input, 4),
            .buffer_size = mostly_below<std::uint32_t>(input, 0x10000),
            .forwarded = mostly_below<std::uint32_t>(input, 200)};
}

void take_packets(Driver& to_guest, std::uint32_t room) {
    while (const auto used = to_guest.collect()) {
        const auto header = to_guest.load<vsock::Header>(Driver::buffer(used->head));
        require(used->written == sizeof header + header.length && used->written <= room,
                "a packet fits its buffer");
        to_guest.offer(static_cast<std::uint16_t>(used->head));
    }
}

void act_as_host(Fd& stream, VsockDevice& device, Input& input) {
    static char bytes[1 << 16];
    const std::size_t size = input.ConsumeIntegral<std::uint16_t>();
    if (!stream) {
        std::pair<Fd, Fd> ends = make_socket_pair();
        stream = std::move(ends.first);
        return device.connect(std::move(ends.second), guest_port, std::string(size % 3, 'g'));
    }
    switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
        return void(::send(stream.get(), bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL));
    case 1:
        return void(::recv(stream.get(), bytes, size, MSG_DONTWAIT));
    case 2:
        return void(::shutdown(stream.get(), static_cast<int>(size % 3)));
    default:
        stream = Fd();
    }
}

}  // namespace

void run(Input& input) {
    static Driver to_guest, from_guest;  // Their RAM is slow to make.
    const auto room = input.ConsumeIntegralInRange<std::uint32_t>(40, 4096);
    for (Driver* driver : {&to_guest, &from_guest}) driver->reset();
    for (std::uint16_t head = 0; head < Driver::size; ++head) {
        to_guest.describe(head, {Driver::buffer(head), room, Driver::writable});
        to_guest.offer(head);
    }
    EventLoop loop;
    VsockDevice device(loop);
    device.activate({feature::rings, {&to_guest.queue(), &from_guest.queue(), nullptr}});
    Fd streams[most_streams];
    while (input.remaining_bytes() > 0) {
        const int action = input.ConsumeIntegralInRange(0, 15);
        if (action < 8) {
            from_guest.store(Driver::buffer(0), any_header(input));
            from_guest.describe(0, {Driver::buffer(0), action == 0 ? input.ConsumeIntegral<std::uint8_t>()
                                                                   : Driver::buffer_size});
            from_guest.offer(0);
        } else if (action < 12) {
            act_as_host(streams[action % most_streams], device, input);
        } else if (action < 15) {
            take_packets(to_guest, room);
        } else {
            device.deactivate();
            device.activate({feature::rings, {&to_guest.queue(), &from_guest.queue(), nullptr}});
        }
        for (int turns = 0; loop.run_once(std::chrono::milliseconds(0));)
            require(++turns < 1000, "the loop rests when nothing can move");
        from_guest.collect();
    }
}

}  // namespace runcell::fuzz
