#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/socket.h"
#include "test/support/scratch.h"
#include "vmm/qemu/vhost_user_backend.h"

namespace runcell::vmm::qemu {
namespace {

using namespace vhost_user;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::uint64_t ram_size = 1 << 20;
constexpr Region whole_ram{.guest_address = 0x100000, .size = ram_size, .qemu_address = 0x7f0000000000};

struct RecordingDevice final : virtio::Device {
    virtio::Description describe() const override { return {VIRTIO_ID_CONSOLE, 2, 16, 1}; }
    std::span<const std::byte> config() const override { return std::as_bytes(std::span("abcd", 4)); }
    void activate(const virtio::Activation& activation) override { queues = activation.queues; }
    void deactivate() override { queues.clear(); }
    void persist(Archive&) override {}

    std::vector<virtio::Queue*> queues;
};

Fd make_ram(int seals = F_SEAL_SHRINK) {
    Fd file(check(::memfd_create("ram", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make RAM"));
    check(::ftruncate(file.get(), ram_size), "size RAM");
    check(::fcntl(file.get(), F_ADD_SEALS, seals), "seal RAM");
    return file;
}

// Plays QEMU's part.
struct FrontEnd {
    FrontEnd() { backend.start(); }

    void send_bytes(std::string_view bytes, const std::vector<int>& fds = {}) {
        send_all(ends.first, bytes, fds);
        while (loop.run_once(std::chrono::milliseconds(0))) continue;
    }

    void send(Request request, const std::string& payload = {}, const std::vector<int>& fds = {}) {
        send_bytes(encode(Header{request, version, static_cast<std::uint32_t>(payload.size())}) + payload,
                   fds);
    }

    std::string reply() const {
        char buffer[payload_limit];
        if (!wait_readable({ends.first.get()}, std::chrono::milliseconds(0))) return {};
        return std::string(buffer, read_some(ends.first.get(), buffer)).substr(sizeof(Header));
    }

    void send_memory(const Region& region, const Fd& file) {
        send(Request::set_memory_table, encode(MemoryTable{1}) + encode(region), {file.get()});
    }

    void describe_first_ring() {
        const std::uint64_t base = whole_ram.qemu_address;
        send(Request::set_features, encode(virtio::feature::version_1 | has_protocol_features));
        send_memory(whole_ram, ram);
        send(Request::set_ring_size, encode(RingValue{0, 16}));
        send(Request::set_ring_addresses, encode(RingAddresses{0, 0, base, base + 0x800, base + 0x400}));
        send(Request::set_ring_kick, encode(std::uint64_t{0}), {kick.get()});
    }

    void enable_rings() {
        for (const std::uint32_t index : {0, 1}) send(Request::set_ring_enabled, encode(RingValue{index, 1}));
    }

    void run_first_ring() {
        describe_first_ring();
        enable_rings();
    }

    EventLoop loop;
    RecordingDevice device;
    std::vector<std::string> faults;
    const Fd ram = make_ram();
    const Fd kick = make_event();
    std::pair<Fd, Fd> ends = make_socket_pair();
    VhostUserBackend backend{loop, std::move(ends.second), device, ram_size,
                             [this](const std::string& reason) { faults.push_back(reason); }};
};

TEST(VhostUser, AnswersAMessageThatComesInPieces) {
    FrontEnd qemu;
    for (const char byte : encode(Header{Request::get_features, version, 0})) qemu.send_bytes({&byte, 1});
    EXPECT_EQ(decode<std::uint64_t>(qemu.reply()), 1 | virtio::feature::rings | has_protocol_features);
    qemu.send(Request::get_config, encode(ConfigRange{1, 2}) + "..");
    EXPECT_EQ(qemu.reply(), encode(ConfigRange{1, 2}) + "bc");
}

TEST(VhostUser, StartsRingsThatWereEnabledFirstOnceAllAreDescribed) {
    FrontEnd qemu;
    qemu.enable_rings();
    qemu.describe_first_ring();
    EXPECT_THAT(qemu.device.queues, IsEmpty());
    const std::uint64_t base = whole_ram.qemu_address + 0x1000;
    qemu.send(Request::set_ring_size, encode(RingValue{1, 16}));
    qemu.send(Request::set_ring_addresses, encode(RingAddresses{1, 0, base, base + 0x800, base + 0x400}));
    qemu.send(Request::set_ring_kick, encode(std::uint64_t{1}), {qemu.kick.get()});
    EXPECT_THAT(qemu.device.queues, ElementsAre(testing::NotNull(), testing::NotNull()));
}

TEST(VhostUser, ServesARingFromStartToStop) {
    FrontEnd qemu;
    qemu.describe_first_ring();
    EXPECT_THAT(qemu.device.queues, IsEmpty());
    qemu.enable_rings();
    ASSERT_THAT(qemu.device.queues, ElementsAre(testing::NotNull(), nullptr));

    const Fd call = make_event();
    qemu.send(Request::set_ring_call, encode(std::uint64_t{0}), {call.get()});
    EXPECT_TRUE(clear_event(call)) << "an interrupt sent to the old descriptor would be lost";

    const std::uint64_t descriptor[] = {whole_ram.guest_address + 0x1000, 1};
    const std::uint16_t offered = 1;
    ASSERT_EQ(::pwrite(qemu.ram.get(), "!", 1, 0x1000), 1);
    ASSERT_EQ(::pwrite(qemu.ram.get(), descriptor, 16, 0), 16);
    ASSERT_EQ(::pwrite(qemu.ram.get(), &offered, 2, 0x402), 2);
    virtio::Queue& queue = *qemu.device.queues[0];
    virtio::Chain chain = queue.pop().value_or(virtio::Chain{});
    EXPECT_EQ(chain.readable.read<char>(), '!');
    queue.push(chain, 0);
    queue.notify();
    EXPECT_TRUE(clear_event(call));

    qemu.send(Request::get_ring_base, encode(RingValue{0, 0}));
    EXPECT_EQ(qemu.reply(), encode(RingValue{0, 1}));
    EXPECT_THAT(qemu.device.queues, IsEmpty());
    EXPECT_THAT(qemu.faults, IsEmpty());
}

TEST(VhostUser, StopsTheDeviceAtABadMessage) {
    const auto expect_fault = [](const char* reason, const std::function<void(FrontEnd&)>& offend) {
        FrontEnd qemu;
        offend(qemu);
        EXPECT_THAT(qemu.faults, ElementsAre(HasSubstr(reason)));
        EXPECT_THAT(qemu.device.queues, IsEmpty()) << reason;
        qemu.send(Request::get_features);
        EXPECT_THAT(qemu.reply(), IsEmpty()) << reason;
    };
    const auto refuses = [&](const char* reason, Request request, const std::string& payload,
                             const std::vector<int>& fds = {}) {
        expect_fault(reason, [&](FrontEnd& qemu) { qemu.send(request, payload, fds); });
    };
    const std::string first_ring = encode(std::uint64_t{0});
    const Fd event = make_event(), ram = make_ram(), unsealed = make_ram(F_SEAL_GROW);
    const Fd poller(::epoll_create1(EPOLL_CLOEXEC));

    refuses("not supported", Request{99}, "");
    refuses("too long", Request::set_owner, std::string(payload_limit + 1, 'x'));
    refuses("too many descriptors", Request::set_owner, "", std::vector(9, event.get()));
    refuses("ends early", Request::set_features, "abc");
    refuses("not offered", Request::set_features, encode(std::uint64_t{2}));
    refuses("outside the configuration", Request::get_config, encode(ConfigRange{2, UINT32_MAX}));
    refuses("no ring 2", Request::set_ring_size, encode(RingValue{2, 16}));
    refuses("too large", Request::set_ring_size, encode(RingValue{0, 0x10010}));
    refuses("not in guest RAM", Request::set_ring_addresses, encode(RingAddresses{}));
    refuses("one eventfd", Request::set_ring_kick, first_ring);
    refuses("one eventfd", Request::set_ring_kick, first_ring, {poller.get()});
    refuses("one eventfd", Request::set_ring_call, first_ring, {ram.get()});

    const auto table = [](const Region& region) { return encode(MemoryTable{1}) + encode(region); };
    const Request memory = Request::set_memory_table;
    refuses("has 9 regions", memory, encode(MemoryTable{9}));
    refuses("with 0 files", memory, table(whole_ram));
    refuses("not sealed", memory, table(whole_ram), {unsealed.get()});
    refuses("not sealed", memory, table(whole_ram), {event.get()});
    refuses("beyond its file", memory, table({.size = ram_size, .file_offset = 4096}), {ram.get()});
    refuses("beyond its file", memory, table({.size = 8192, .file_offset = -4096UL}), {ram.get()});
    refuses("more guest RAM", memory,
            encode(MemoryTable{2}) + encode(whole_ram) + encode(Region{.size = 4096}),
            {ram.get(), ram.get()});

    expect_fault("has the flags",
                 [](FrontEnd& qemu) { qemu.send_bytes(encode(Header{Request::set_owner})); });
    expect_fault("RAM changed", [](FrontEnd& qemu) {
        qemu.run_first_ring();
        qemu.send_memory(whole_ram, qemu.ram);
    });
    expect_fault("ring 0 changed", [](FrontEnd& qemu) {
        qemu.run_first_ring();
        qemu.send(Request::set_ring_size, encode(RingValue{0, 8}));
    });
    expect_fault("not guest RAM", [](FrontEnd& qemu) {
        qemu.describe_first_ring();
        qemu.send_memory({.size = 4096}, qemu.ram);
        qemu.enable_rings();
    });
}

TEST(VhostUser, DoesNotWaitForAPeerThatIgnoresItsReplies) {
    FrontEnd qemu;
    for (int count = 0; count < 1'000'000 && qemu.faults.empty(); ++count) qemu.send(Request::get_features);
    EXPECT_THAT(qemu.faults, ElementsAre(HasSubstr("send")));
}

}  // namespace
}  // namespace runcell::vmm::qemu
