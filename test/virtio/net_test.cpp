#include <sys/socket.h>

#include <random>

#include "test/support/scratch.h"
#include "test/virtio/ring_driver.h"
#include "virtio/net_device.h"

namespace runcell::virtio {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Driver = test::RingDriver;
using Framing = NetDevice::Framing;

constexpr std::uint32_t receive_buffer_size = 2000;

std::string untagged(const std::string& payload) {
    return "TARGETSOURCE\x08\x00"s + payload;
}

std::string tagged(char tag, const std::string& payload) {
    return "TARGETSOURCE\x81\x00\x00"s + tag + "\x08\x00"s + payload;
}

NetHeader segment_header(std::uint16_t tag_size, std::uint16_t buffers = 0) {
    return {NetHeader::needs_checksum,
            NetHeader::tcp_v4,
            static_cast<std::uint16_t>(54 + tag_size),
            1400,
            static_cast<std::uint16_t>(34 + tag_size),
            16,
            buffers};
}

class Net : public testing::Test {
protected:
    Net() { device.activate({feature::rings, {&rx.queue(), &tx.queue()}}); }

    Fd attach(std::uint16_t tag, Framing framing) {
        int ends[2];
        check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "make a port");
        device.attach(tag, Fd(ends[0]), framing);
        return Fd(ends[1]);
    }

    void settle() {
        for (int turns = 0; loop.run_once(std::chrono::milliseconds(0)); ++turns)
            ASSERT_LT(turns, 100) << "it spins";
    }

    // Says whether the device took it.
    bool send(const std::string& bytes) {
        tx.store_text(Driver::buffers, bytes);
        tx.describe(0, {Driver::buffers, static_cast<std::uint32_t>(bytes.size())});
        tx.offer(0);
        settle();
        return tx.collect().has_value();
    }

    std::vector<std::string> receive(std::uint16_t buffers) {
        for (std::uint16_t head = 0; head < buffers; ++head) {
            rx.describe(head, {Driver::buffer(head), receive_buffer_size, Driver::writable});
            rx.offer(head);
        }
        settle();
        std::vector<std::string> frames;
        while (const auto used = rx.collect())
            frames.push_back(rx.load_text(Driver::buffer(used->head), used->written));
        return frames;
    }

    static std::vector<std::string> drain(const Fd& port) {
        std::vector<std::string> frames;
        std::string buffer(70'000, '\0');
        for (ssize_t count = 0; (count = ::recv(port.get(), buffer.data(), buffer.size(), 0)) > 0;)
            frames.push_back(buffer.substr(0, count));
        return frames;
    }

    EventLoop loop;
    Driver rx, tx;
    NetDevice device{loop};
};

TEST_F(Net, AFrameGoesUntaggedToThePortOfItsTag) {
    const Fd tap = attach(1, Framing::offloaded), socket = attach(2, Framing::plain);
    const std::string large(60'000, 'x');
    EXPECT_TRUE(send(encode(segment_header(4)) + tagged(1, large)));
    EXPECT_TRUE(send(encode(NetHeader{}) + tagged(2, "two")));
    EXPECT_THAT(drain(tap), ElementsAre(encode(segment_header(0)) + untagged(large)));
    EXPECT_THAT(drain(socket), ElementsAre(untagged("two")));
}

TEST_F(Net, FramesWaitForBuffersAndComeTagged) {
    const Fd tap = attach(1, Framing::offloaded), socket = attach(2, Framing::plain);
    write_all(tap.get(), encode(segment_header(0)) + untagged("one"));
    EXPECT_THAT(receive(0), IsEmpty());
    EXPECT_THAT(receive(1), ElementsAre(encode(segment_header(4, 1)) + tagged(1, "one")));

    for (const std::string& frame :
         {untagged(std::string(receive_buffer_size, 'x')), "runt"s, untagged("two")})
        write_all(socket.get(), frame);
    EXPECT_THAT(receive(2), ElementsAre(encode(NetHeader{.buffers = 1}) + tagged(2, "two")));
}

TEST_F(Net, DropsWhatNoPortShouldSee) {
    const Fd tap = attach(1, Framing::offloaded), socket = attach(2, Framing::plain);
    constexpr std::uint8_t udp_fragments = 3;
    for (const std::string& bytes :
         {encode(NetHeader{}) + untagged("\x08\x00 no tag"s), encode(NetHeader{}) + tagged(3, "no port"),
          encode(NetHeader{}) + tagged(1, std::string(66'000, 'x')), "short"s,
          encode(NetHeader{.segmentation = udp_fragments}) + tagged(1, "not offered"),
          encode(segment_header(4)) + tagged(2, "no offloads there")}) {
        EXPECT_TRUE(send(bytes));
    }
    EXPECT_THAT(drain(tap), IsEmpty());
    EXPECT_THAT(drain(socket), IsEmpty());
    EXPECT_THAT(tx.faults, IsEmpty());
}

TEST_F(Net, AFullPortLosesNothingAndOneThatClosesHoldsNothingUp) {
    Fd socket = attach(1, Framing::plain);
    const std::string frame = encode(NetHeader{}) + tagged(1, std::string(60'000, 'x'));
    const auto fill = [&] {
        std::size_t taken = 0;
        while (taken < 1000 && send(frame)) ++taken;
        return taken;
    };
    const std::size_t taken = fill();
    EXPECT_EQ(drain(socket).size(), taken);
    settle();
    EXPECT_TRUE(tx.collect());
    EXPECT_EQ(drain(socket).size(), 1);

    ASSERT_LT(fill(), 1000);
    socket = Fd();
    settle();
    EXPECT_TRUE(tx.collect());
}

TEST_F(Net, ABufferWithNoRoomBreaksTheQueue) {
    const Fd socket = attach(1, Framing::plain);
    write_all(socket.get(), untagged("frame"));
    rx.describe(0, {Driver::buffers, 20, Driver::writable});
    rx.offer(0);
    settle();
    EXPECT_THAT(rx.faults, ElementsAre(testing::HasSubstr("too small")));
}

TEST_F(Net, PortsOutliveAReset) {
    const Fd socket = attach(1, Framing::plain);
    device.deactivate();
    write_all(socket.get(), untagged("kept"));
    settle();
    device.activate({feature::rings, {&rx.queue(), &tx.queue()}});
    EXPECT_THAT(receive(1), ElementsAre(testing::EndsWith("kept")));
}

TEST_F(Net, DamagedFramesReachAPortOnlyWithAHeaderThatWasOffered) {
    const Fd tap = attach(1, Framing::offloaded);
    std::mt19937 random(1);
    std::size_t passed = 0;
    for (int round = 0; round < 2000; ++round) {
        std::string bytes = encode(segment_header(4)) + tagged(1, "payload");
        for (int changes = 0; changes < 2; ++changes)
            bytes[random() % bytes.size()] = static_cast<char>(random());
        bytes.resize(bytes.size() - random() % 12);
        ASSERT_TRUE(send(bytes));
        for (const std::string& frame : drain(tap)) {
            ++passed;
            const auto header = decode<NetHeader>(frame.substr(0, sizeof(NetHeader)));
            EXPECT_EQ(frame.size(), bytes.size() - 4);
            EXPECT_LE(header.flags, NetHeader::needs_checksum);
            EXPECT_THAT(header.segmentation & 0x7f, testing::AnyOf(0, NetHeader::tcp_v4, NetHeader::tcp_v6));
        }
    }
    EXPECT_GT(passed, 500);
}

}  // namespace
}  // namespace runcell::virtio
