#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/mman.h>

#include <cstring>
#include <random>

#include "test/support/scratch.h"
#include "test/vmm/kvm/fixtures.h"
#include "virtio/balloon_device.h"
#include "vmm/kvm/mapping.h"
#include "vmm/kvm/mmio_transport.h"

namespace runcell::vmm::kvm {
namespace {

using test::FailsWith;
using test::FakeDevice;
using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::chrono_literals;

constexpr std::uint32_t found = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
constexpr std::uint32_t negotiated = found | VIRTIO_CONFIG_S_FEATURES_OK;
constexpr std::uint32_t running = negotiated | VIRTIO_CONFIG_S_DRIVER_OK;

// Plays the guest's part, with rings for one queue.
struct Driver {
    static constexpr std::uint32_t descriptors = 0x1000;
    static constexpr std::uint32_t available = 0x2000;
    static constexpr std::uint32_t used = 0x3000;

    explicit Driver(virtio::Device& device)
        : transport(
              device, memory, page.bytes(), [this] { ++interrupts; },
              [this](const std::string& why) { faults.push_back(why); }) {}

    std::uint32_t read(std::size_t offset) const {
        std::uint32_t value = 0;
        std::memcpy(&value, &page.bytes()[offset], sizeof value);
        return value;
    }

    template <class T = std::uint32_t>
    void write(std::uint64_t offset, std::type_identity_t<T> value) {
        if (transport.write(offset, std::as_bytes(std::span(&value, 1)))) transport.settle();
    }

    void negotiate(std::uint64_t features = virtio::feature::version_1) {
        write(VIRTIO_MMIO_STATUS, found);
        for (const std::uint32_t half : {0, 1}) {
            write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
            write(VIRTIO_MMIO_DRIVER_FEATURES, static_cast<std::uint32_t>(features >> 32 * half));
        }
        write(VIRTIO_MMIO_STATUS, negotiated);
    }

    void add_queue(std::uint32_t index = 0) {
        write(VIRTIO_MMIO_QUEUE_SEL, index);
        write(VIRTIO_MMIO_QUEUE_NUM, 8);
        write(VIRTIO_MMIO_QUEUE_DESC_LOW, descriptors);
        write(VIRTIO_MMIO_QUEUE_AVAIL_LOW, available);
        write(VIRTIO_MMIO_QUEUE_USED_LOW, used);
        write(VIRTIO_MMIO_QUEUE_READY, 1);
    }

    void start(std::uint32_t queue = 0) {
        negotiate();
        add_queue(queue);
        write(VIRTIO_MMIO_STATUS, running);
    }

    template <class T>
    T& at(std::uint64_t address) {
        return *reinterpret_cast<T*>(memory.slice(address, sizeof(T)).data());
    }

    // Every entry of the available ring is descriptor 0.
    void offer(std::uint64_t address, std::uint32_t size, bool writable) {
        at<std::uint64_t>(descriptors) = address;
        at<std::uint32_t>(descriptors + 8) = size;
        at<std::uint16_t>(descriptors + 12) = writable ? 2 : 0;
        ++at<std::uint16_t>(available + 2);
    }

    Mapping ram{1 << 20, "memory"};
    Mapping page{page_size, "registers"};
    virtio::GuestMemory memory{{{0, ram.bytes()}}};
    std::vector<std::string> faults;
    int interrupts = 0;
    MmioTransport transport;
};

struct Transport : testing::Test {
    FakeDevice device;
    Driver driver{device};
};

TEST_F(Transport, DescribesItsDevice) {
    EXPECT_EQ(driver.read(VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_VERSION), 2);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_ID), 42);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_FEATURES), 0x30000008);
    driver.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 1);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_FEATURES), 1);
    driver.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 2);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_DEVICE_FEATURES), 0);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_QUEUE_NUM_MAX), 8);
    driver.write(VIRTIO_MMIO_QUEUE_SEL, 2);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
}

TEST_F(Transport, ActivatesWithWhatTheDriverChoseAndDeactivatesOnReset) {
    driver.start();
    ASSERT_EQ(device.history, "+");
    EXPECT_EQ(device.activation.features, virtio::feature::version_1);
    EXPECT_EQ(device.activation.queues[1], nullptr);
    driver.write(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    EXPECT_TRUE(clear_event(device.activation.queue(0).kick()));

    driver.write(VIRTIO_MMIO_STATUS, found);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_STATUS), running);
    driver.write(VIRTIO_MMIO_STATUS, 0);
    EXPECT_EQ(device.history, "+-");
    EXPECT_EQ(driver.read(VIRTIO_MMIO_QUEUE_READY), 0);
}

TEST_F(Transport, AResetIsNotLostWhenAnotherCpuRestartsTheDeviceAtOnce) {
    driver.start();
    const std::uint32_t zero = 0;
    ASSERT_TRUE(driver.transport.write(VIRTIO_MMIO_STATUS, std::as_bytes(std::span(&zero, 1))));
    driver.start();
    EXPECT_EQ(device.history, "+-+");
}

TEST_F(Transport, RefusesFeaturesThatItDidNotOfferAndLegacyDrivers) {
    for (const std::uint64_t features : {virtio::feature::version_1 | 1, FakeDevice::own_feature}) {
        driver.write(VIRTIO_MMIO_STATUS, 0);
        driver.negotiate(features);
        driver.add_queue();
        driver.write(VIRTIO_MMIO_STATUS, running);
        EXPECT_EQ(driver.read(VIRTIO_MMIO_STATUS), found);
    }
    EXPECT_EQ(device.history, "");
}

TEST_F(Transport, FeaturesAreFrozenOnceAccepted) {
    driver.negotiate();
    driver.write(VIRTIO_MMIO_DRIVER_FEATURES, ~0U);
    driver.add_queue();
    driver.write(VIRTIO_MMIO_STATUS, running);
    EXPECT_EQ(device.activation.features, virtio::feature::version_1);
}

TEST_F(Transport, AnUnsoundQueueBreaksTheDevice) {
    const std::pair<std::uint32_t, std::uint32_t> mistakes[] = {
        {VIRTIO_MMIO_QUEUE_NUM, 0},       {VIRTIO_MMIO_QUEUE_NUM, 7},
        {VIRTIO_MMIO_QUEUE_NUM, 16},      {VIRTIO_MMIO_QUEUE_NUM, 0x10008},
        {VIRTIO_MMIO_QUEUE_DESC_HIGH, 1}, {VIRTIO_MMIO_QUEUE_AVAIL_HIGH, ~0U},
        {VIRTIO_MMIO_QUEUE_READY, 0},     {VIRTIO_MMIO_QUEUE_USED_LOW, (1 << 20) - 4},
    };
    for (const auto& [offset, value] : mistakes) {
        driver.write(VIRTIO_MMIO_STATUS, 0);
        driver.negotiate();
        driver.add_queue();
        driver.write(offset, value);
        driver.write(VIRTIO_MMIO_STATUS, running);
        EXPECT_THAT(std::exchange(driver.faults, {}), ElementsAre(HasSubstr("type 42 broke"))) << offset;
        EXPECT_EQ(driver.read(VIRTIO_MMIO_STATUS), VIRTIO_CONFIG_S_NEEDS_RESET);
    }
    EXPECT_EQ(device.history, "");
}

TEST_F(Transport, ConfigurationWritesStayWithinIt) {
    driver.write<std::uint16_t>(VIRTIO_MMIO_CONFIG + 2, 0x1234);
    driver.write(VIRTIO_MMIO_CONFIG + 1, ~0U);
    driver.write<std::uint64_t>(VIRTIO_MMIO_CONFIG, UINT64_MAX);
    driver.write(UINT64_MAX, ~0U);
    EXPECT_EQ(driver.read(VIRTIO_MMIO_CONFIG), 0x12340000);
}

TEST_F(Transport, RandomWritesKeepActivationsPaired) {
    std::mt19937 random(1);
    const std::uint32_t values[] = {0, 1, 2, 8, running, negotiated, 0x1000, 0xfffff, ~0U};
    for (int round = 0; round < 300; ++round) {
        driver.write(VIRTIO_MMIO_STATUS, 0);
        driver.negotiate();
        driver.add_queue();
        for (int step = 0; step < 40; ++step) {
            const std::uint32_t value = values[random() % std::size(values)];
            driver.write(random() % 0x44 * 4, value);
            driver.write<std::uint8_t>(random() % page_size, static_cast<std::uint8_t>(value));
            if (step == 20) driver.write(VIRTIO_MMIO_STATUS, running);
        }
    }
    EXPECT_THAT(device.history, testing::MatchesRegex("(\\+-)+\\+?"));
    EXPECT_FALSE(driver.faults.empty());
}

void load(Driver& driver, const std::string& saved) {
    Archive archive(saved);
    archive(driver.transport);
}

TEST_F(Transport, ARestoredDeviceGoesOnWhereTheSavedOneWas) {
    driver.start();
    driver.offer(0x8000, 16, false);
    virtio::Queue& queue = device.activation.queue(0);
    queue.push(queue.pop().value_or(virtio::Chain{}), 0);
    device.saved_value = 7;

    FakeDevice twin;
    Driver clone(twin);
    std::ranges::copy(driver.ram.bytes(), clone.ram.bytes().begin());
    load(clone, encode(driver.transport));
    EXPECT_EQ(clone.read(VIRTIO_MMIO_STATUS), running);
    EXPECT_EQ(twin.history, "");
    clone.transport.settle();
    ASSERT_EQ(twin.history, "+");
    EXPECT_EQ(twin.saved_value, 7);
    EXPECT_EQ(twin.activation.queue(0).state().next_available, 1);
}

TEST_F(Transport, StateOfAnotherDeviceIsRefused) {
    driver.negotiate(virtio::feature::version_1 | FakeDevice::own_feature);
    const std::string saved = encode(driver.transport);
    const auto load_into = [&](const virtio::Description& description) {
        FakeDevice other;
        other.description = description;
        Driver clone(other);
        load(clone, saved);
    };
    EXPECT_THAT([&] { load_into({.type = 1, .queues = 2}); }, FailsWith("this machine has type 1"));
    EXPECT_THAT([&] { load_into({.type = 42, .queues = 1}); }, FailsWith("other queues"));
    EXPECT_THAT([&] { load_into({.type = 42, .queues = 2}); }, FailsWith("other features"));
}

struct Balloon : testing::Test {
    // Whether the host backs each of four pages, after the guest has sent a buffer within them.
    std::vector<int> backed_after(std::uint32_t queue, std::uint64_t offset, std::uint32_t size,
                                  bool writable) {
        const std::span<std::byte> pages = driver.memory.slice(0x10000, 4 * page_size);
        std::ranges::fill(pages, std::byte{1});
        driver.start(queue);
        driver.offer(0x10000 + offset, size, writable);
        driver.write(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
        EXPECT_TRUE(loop.run_once(0ms));
        EXPECT_EQ(driver.at<std::uint16_t>(Driver::used + 2), 1);
        EXPECT_EQ(std::exchange(driver.interrupts, 0), 1);

        unsigned char resident[4] = {};
        check(::mincore(pages.data(), pages.size(), resident), "find resident pages");
        return {resident[0] & 1, resident[1] & 1, resident[2] & 1, resident[3] & 1};
    }

    EventLoop loop;
    virtio::BalloonDevice device{loop};
    Driver driver{device};
    const std::uint32_t page = static_cast<std::uint32_t>(page_size);
};

TEST_F(Balloon, ReportedPagesGoBackToTheHost) {
    EXPECT_THAT(backed_after(2, page, 2 * page, true), ElementsAre(1, 0, 0, 1));
}

TEST_F(Balloon, PartsOfPagesAreKept) {
    EXPECT_THAT(backed_after(2, 1, 3 * page - 2, true), ElementsAre(1, 0, 1, 1));
}

TEST_F(Balloon, AnInflationIsAnsweredAndFreesNothing) {
    EXPECT_THAT(backed_after(0, 0, 4 * page, false), ElementsAre(1, 1, 1, 1));
}

TEST_F(Balloon, AReportOutsideMemoryBreaksTheDevice) {
    driver.start(2);
    driver.offer(driver.ram.bytes().size() - page, 2 * page, true);
    driver.write(VIRTIO_MMIO_QUEUE_NOTIFY, 2);
    loop.run_once(0ms);
    EXPECT_THAT(driver.faults, ElementsAre(HasSubstr("type 5 broke")));
}

}  // namespace
}  // namespace runcell::vmm::kvm
