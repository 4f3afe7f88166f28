#include <sys/socket.h>

#include <map>
#include <random>

#include "base/socket.h"
#include "test/support/scratch.h"
#include "test/virtio/ring_driver.h"
#include "virtio/vsock_device.h"

namespace runcell::virtio {
namespace {

using namespace vsock;
using testing::ElementsAre;
using testing::IsEmpty;
using Driver = test::RingDriver;

constexpr std::uint32_t guest_port = 7;

std::string random_text(std::size_t size) {
    std::mt19937 random(size);
    std::string text(size, '\0');
    for (char& byte : text) byte = static_cast<char>(random());
    return text;
}

// What the guest has heard from one host port.
struct Heard {
    std::vector<Operation> operations;
    std::string data;
    std::uint32_t shutdown = 0;
    std::uint32_t forwarded = 0;
};

// Both ends of a connection.
struct Stream {
    Fd host;
    std::uint32_t port = 0;
    std::uint32_t buffer_size = 256 << 10;
    std::uint32_t forwarded = 0;
    std::string host_data;
    bool host_saw_end = false;
};

class Vsock : public testing::Test {
protected:
    Vsock() {
        for (std::uint16_t head = 0; head < Driver::size; ++head) {
            rx.describe(head, {Driver::buffer(head), 4096, Driver::writable});
            rx.offer(head);
        }
        device.activate(activation());
    }

    Activation activation() { return {feature::rings, {&rx.queue(), &tx.queue(), nullptr}}; }

    // Runs the device and the guest's receiving side until neither has anything to do.
    void settle() {
        while (loop.run_once(std::chrono::milliseconds(0))) {
            while (const auto used = guest_listens ? rx.collect() : std::nullopt) {
                const auto header = rx.load<Header>(Driver::buffer(used->head));
                ASSERT_EQ(used->written, sizeof header + header.length);
                Heard& from = heard[last_port = header.source_port];
                from.operations.push_back(Operation{header.operation});
                from.data += rx.load_text(Driver::buffer(used->head) + sizeof header, header.length);
                from.shutdown |= header.flags;
                from.forwarded = header.forwarded;
                rx.offer(static_cast<std::uint16_t>(used->head));
            }
        }
    }

    void send_bytes(std::string_view bytes) {
        tx.store_text(Driver::buffers, bytes);
        tx.describe(0, {Driver::buffers, static_cast<std::uint32_t>(bytes.size())});
        tx.offer(0);
        settle();
        ASSERT_TRUE(tx.collect()) << "the device has stopped taking packets";
    }

    static Header header_for(const Stream& stream, Operation operation, std::size_t length = 0) {
        return {guest_cid,   host_cid,  guest_port, stream.port,        static_cast<std::uint32_t>(length),
                stream_type, operation, 0,          stream.buffer_size, stream.forwarded};
    }

    void send(const Stream& stream, Operation operation, std::uint32_t flags = 0) {
        Header header = header_for(stream, operation);
        header.flags = flags;
        send_bytes(encode(header));
    }

    void send_data(const Stream& stream, std::string_view data) {
        for (std::size_t offset = 0; offset < data.size(); offset += 60000) {
            const std::string_view part = data.substr(offset, 60000);
            send_bytes(encode(header_for(stream, Operation::data, part.size())).append(part));
        }
    }

    void say_ready() { send({.port = VsockDevice::ready_port}, Operation::request); }

    Stream dial() {
        auto [host, bridged] = make_socket_pair();
        const int small = 4096;
        ::setsockopt(bridged.get(), SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
        device.connect(std::move(bridged), guest_port);
        return {std::move(host)};
    }

    Stream establish(std::uint32_t buffer_size = 256 << 10) {
        if (!device.guest_ready()) say_ready();
        Stream stream = dial();
        settle();
        stream.port = last_port;
        stream.buffer_size = buffer_size;
        send(stream, Operation::response);
        heard.erase(stream.port);
        return stream;
    }

    // Reads all that the host's end can get.
    const std::string& drain(Stream& stream) {
        for (char buffer[8192];;) {
            settle();
            const ssize_t count = ::recv(stream.host.get(), buffer, sizeof buffer, MSG_DONTWAIT);
            EXPECT_TRUE(count >= 0 || errno == EAGAIN) << describe_errno(errno);
            stream.host_saw_end = count == 0;
            if (count <= 0) return stream.host_data;
            stream.host_data.append(buffer, count);
        }
    }

    bool has_connections() const { return device.connections() > 0; }

    EventLoop loop;
    Driver rx, tx;
    VsockDevice device{loop};
    std::map<std::uint32_t, Heard> heard;
    std::uint32_t last_port = 0;
    bool guest_listens = true;
};

TEST_F(Vsock, ConnectionsWaitUntilTheGuestIsReadyAndCanBeSaved) {
    const Stream stream = dial();
    send({.port = 80}, Operation::request);
    EXPECT_THAT(heard[80].operations, ElementsAre(Operation::reset));
    EXPECT_EQ(heard.size(), 1);

    std::vector<std::string> saved;
    device.on_guest_ready = [&] { saved.push_back(encode(device)); };
    say_ready();
    EXPECT_THAT(heard[VsockDevice::ready_port].operations, ElementsAre(Operation::reset));
    EXPECT_THAT(heard[last_port].operations, ElementsAre(Operation::request));
    EXPECT_TRUE(has_connections());
    say_ready();
    ASSERT_EQ(saved.size(), 1);

    device.deactivate();
    heard.clear();
    const Stream next = dial();
    Archive archive(saved[0]);
    device.persist(archive);
    device.activate(activation());
    settle();
    EXPECT_THAT(heard[last_port].operations, ElementsAre(Operation::request));
}

TEST_F(Vsock, RequestsAndFirstDataShareOneInterrupt) {
    say_ready();
    clear_event(rx.call);
    const Stream streams[] = {dial(), dial(), dial(), dial()};
    write_all(streams[0].host.get(), "hello");
    settle();
    std::uint64_t interrupts = 0;
    ASSERT_EQ(::read(rx.call.get(), &interrupts, sizeof interrupts), sizeof interrupts);
    EXPECT_EQ(interrupts, 1);
    EXPECT_EQ(heard.size(), 5);
    EXPECT_EQ(heard[last_port].data, "hello");
}

TEST_F(Vsock, ACallIsReportedAndRefused) {
    int calls = 0;
    device.on_guest_call = [&] { ++calls; };
    send({.port = VsockDevice::call_port}, Operation::request);
    EXPECT_EQ(calls, 1);
    EXPECT_THAT(heard[VsockDevice::call_port].operations, ElementsAre(Operation::reset));
    EXPECT_FALSE(has_connections());
}

TEST_F(Vsock, AGreetingComesFirstEvenIfThePeerHasGone) {
    say_ready();
    auto [host, bridged] = make_socket_pair();
    write_all(host.get(), "bytes");
    host = Fd();
    device.connect(std::move(bridged), guest_port, "greeting, ");
    settle();
    EXPECT_EQ(heard[last_port].data, "greeting, bytes");
    EXPECT_EQ(heard[last_port].shutdown, stops_both);
}

TEST_F(Vsock, ARefusalEndsTheHostStream) {
    say_ready();
    Stream stream = dial();
    write_all(stream.host.get(), random_text(100'000));
    settle();
    stream.port = last_port;
    send(stream, Operation::reset);
    EXPECT_THAT(drain(stream), IsEmpty());
    EXPECT_TRUE(stream.host_saw_end);
    EXPECT_FALSE(has_connections());
}

TEST_F(Vsock, SendsTheGuestNoMoreThanItsCredit) {
    Stream stream = establish(5000);
    const std::string text = random_text(52'345);
    write_all(stream.host.get(), text);
    settle();
    while (stream.forwarded < text.size()) {
        ASSERT_EQ(heard[stream.port].data.size(),
                  std::min<std::size_t>(stream.forwarded + 5000, text.size()));
        stream.forwarded = static_cast<std::uint32_t>(heard[stream.port].data.size());
        send(stream, Operation::credit_update);
    }
    EXPECT_TRUE(heard[stream.port].data == text);
}

TEST_F(Vsock, RenewsCreditForAGuestOfAnyBufferSize) {
    for (const std::uint32_t window : {1000U, Connection::buffer_size}) {
        Stream stream = establish(window);
        const std::string text = random_text(5 * window + 3);
        for (std::size_t sent = 0; sent < text.size(); drain(stream)) {
            const std::size_t credit = window - (sent - heard[stream.port].forwarded);
            ASSERT_GT(credit, 0);
            send_data(stream, text.substr(sent, credit));
            sent += credit;
        }
        EXPECT_TRUE(stream.host_data == text);
    }
}

TEST_F(Vsock, AnswersACreditRequest) {
    const Stream stream = establish();
    send_data(stream, "abc");
    EXPECT_THAT(heard[stream.port].operations, IsEmpty());
    send(stream, Operation::credit_request);
    EXPECT_THAT(heard[stream.port].operations, ElementsAre(Operation::credit_update));
    EXPECT_EQ(heard[stream.port].forwarded, 3);
}

TEST_F(Vsock, AHalfCloseLeavesTheOtherDirectionOpen) {
    Stream first = establish();
    ::shutdown(first.host.get(), SHUT_WR);
    send_data(first, "still");
    EXPECT_EQ(heard[first.port].shutdown, stops_sending);
    EXPECT_EQ(drain(first), "still");
    EXPECT_FALSE(first.host_saw_end);

    Stream second = establish();
    send(second, Operation::shutdown, stops_sending);
    write_all(second.host.get(), "open");
    drain(second);
    EXPECT_TRUE(second.host_saw_end);
    EXPECT_EQ(heard[second.port].data, "open");
    EXPECT_EQ(heard[second.port].shutdown, 0);

    send(first, Operation::shutdown, stops_sending);
    ::shutdown(second.host.get(), SHUT_WR);
    settle();
    EXPECT_FALSE(has_connections());
}

TEST_F(Vsock, DeliversWhatTheGuestSentHoweverItLeaves) {
    const std::function<void(Stream&)> ways[] = {
        [&](Stream& stream) {
            send(stream, Operation::shutdown, stops_both);
            EXPECT_EQ(heard[stream.port].operations.back(), Operation::reset);
        },
        [&](Stream& stream) { send(stream, Operation::reset); },
        [&](Stream&) { device.deactivate(); },
    };
    const std::string text = random_text(Connection::buffer_size);
    for (const auto& leave : ways) {
        Stream stream = establish();
        send_data(stream, text);
        leave(stream);
        EXPECT_EQ(::send(stream.host.get(), "x", 1, MSG_NOSIGNAL), -1);
        EXPECT_TRUE(drain(stream) == text);
        EXPECT_TRUE(stream.host_saw_end);
        EXPECT_FALSE(has_connections());
    }
}

TEST_F(Vsock, AHostThatClosesStopsTheGuestAtOnceAndIsStillHeardOut) {
    Stream stream = establish(4);
    send_data(stream, random_text(100'000));
    write_all(stream.host.get(), "last words");
    stream.host = Fd();
    settle();
    EXPECT_EQ(heard[stream.port].data, "last");
    EXPECT_EQ(heard[stream.port].shutdown, stops_receiving);

    stream.buffer_size = 100;
    send(stream, Operation::credit_update);
    EXPECT_EQ(heard[stream.port].data, "last words");
    EXPECT_EQ(heard[stream.port].shutdown, stops_both);
    EXPECT_FALSE(has_connections());
}

TEST_F(Vsock, AStalledConnectionHoldsUpNoOther) {
    const Stream stalled = establish(0);
    write_all(stalled.host.get(), "waits for credit");
    send_data(stalled, random_text(Connection::buffer_size));

    Stream lively = establish();
    write_all(lively.host.get(), "ping");
    send_data(lively, "pong");
    EXPECT_EQ(heard[lively.port].data, "ping");
    EXPECT_EQ(drain(lively), "pong");
    EXPECT_THAT(heard[stalled.port].data, IsEmpty());
}

TEST_F(Vsock, ResetsAConnectionThatBreaksTheProtocol) {
    const std::function<void(Stream&)> offences[] = {
        [&](Stream& stream) { send_data(stream, random_text(2 * Connection::buffer_size)); },
        [&](Stream& stream) { send_bytes(encode(header_for(stream, Operation::data, 10)) + "short"); },
        [&](Stream& stream) { send(stream, Operation::response); },
        [&](Stream& stream) { send(stream, Operation::request); },
        [&](Stream& stream) { send(stream, Operation{99}); },
    };
    for (const auto& offend : offences) {
        Stream stream = establish();
        offend(stream);
        EXPECT_THAT(heard[stream.port].operations, testing::Contains(Operation::reset));
        EXPECT_LT(drain(stream).size(), 2 * Connection::buffer_size);
        EXPECT_TRUE(stream.host_saw_end);
    }
}

TEST_F(Vsock, BoundsTheRefusalsThatItOwes) {
    guest_listens = false;
    for (int count = 0; count < 1000; ++count) send({.port = 80}, Operation::request);
    guest_listens = true;
    send({.port = 80}, Operation::reset);
    EXPECT_EQ(heard[80].operations.size(), Driver::size + VsockDevice::refusal_limit);
}

TEST_F(Vsock, AReceiveBufferWithNoRoomBreaksTheQueue) {
    rx.describe(0, {Driver::buffers, sizeof(Header), Driver::writable});
    say_ready();
    EXPECT_THAT(rx.faults, ElementsAre(testing::HasSubstr("no room")));
}

TEST_F(Vsock, RandomPacketsLeaveOtherConnectionsAlone) {
    std::mt19937 random(1);
    Stream bystander = establish();
    for (int round = 0; round < 300; ++round) {
        const Stream victim = establish();
        write_all(victim.host.get(), "input");
        for (int count = 0; count < 8; ++count) {
            Header header = header_for(victim, static_cast<Operation>(random() % 9), random() % 120);
            header.flags = random() % 8;
            header.buffer_size = random() % 2 == 0 ? 0 : UINT32_MAX;
            header.forwarded = static_cast<std::uint32_t>(random());
            if (random() % 8 == 0) header.source_cid = random() % 4;
            if (random() % 8 == 0) header.type = random() % 4;
            send_bytes((encode(header) + std::string(100, 'x')).substr(0, 30 + random() % 114));
        }
        send(victim, Operation::reset);
    }
    send_data(bystander, "unharmed");
    send(bystander, Operation::reset);
    EXPECT_EQ(drain(bystander), "unharmed");
    EXPECT_FALSE(has_connections());
}

}  // namespace
}  // namespace runcell::virtio
