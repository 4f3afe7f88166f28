#include "virtio/queue.h"

#include <random>
#include <set>
#include <thread>

#include "test/support/scratch.h"
#include "test/virtio/ring_driver.h"

namespace runcell::virtio {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;
using Driver = test::RingDriver;

constexpr std::uint64_t data = Driver::buffers;
constexpr std::uint64_t table = Driver::buffers + 0x1000;

// A missing chain fails the test by throwing.
Chain pop(Driver& driver) {
    std::optional<Chain> chain = driver.queue().pop();
    if (!chain) fail("no chain was available");
    return std::move(*chain);
}

void serve_one(Driver& driver) {
    driver.describe(0, {data, 1});
    driver.offer(0);
    driver.queue().push(pop(driver), 0);
}

TEST(GuestMemory, GivesOnlyRangesInsideOneRegion) {
    std::byte low[64], high[64];
    const GuestMemory memory({{0x1000, high}, {0, low}});
    EXPECT_EQ(memory.slice(0, 64).data(), low);
    EXPECT_EQ(memory.slice(0x1008, 56).data(), high + 8);
    for (const auto& range : std::initializer_list<std::pair<std::uint64_t, std::uint64_t>>{
             {0, 65}, {64, 1}, {0xfff, 2}, {0, 0x1040}, {8, UINT64_MAX}, {UINT64_MAX, 2}}) {
        EXPECT_THAT([&] { memory.slice(range.first, range.second); }, FailsWith("not guest RAM"));
    }
}

TEST(GuestMemory, RefusesRegionsThatOverlapOrWrap) {
    std::byte bytes[64];
    EXPECT_THAT([&] { GuestMemory({{0, bytes}, {63, bytes}}); }, FailsWith("overlaps"));
    EXPECT_THAT([&] { GuestMemory({{UINT64_MAX - 8, bytes}}); }, FailsWith("wraps"));
}

TEST(ScatterList, ActAsOneRunOfBytes) {
    std::string first = "abc", second = "defgh";
    ScatterList buffers;
    buffers.append(std::as_writable_bytes(std::span(first)));
    buffers.append({});
    buffers.append(std::as_writable_bytes(std::span(second)));
    EXPECT_EQ(buffers.pieces().size(), 2);
    EXPECT_THAT([&] { buffers.skip(9); }, FailsWith("8 bytes where 9"));

    buffers.skip(1);
    buffers.take(3).write("XYZ", 3);
    EXPECT_EQ(first + second, "aXYZefgh");
    buffers.truncate(1);
    EXPECT_EQ(buffers.read<char>(), 'e');
    EXPECT_TRUE(buffers.pieces().empty());
}

TEST(Queue, YieldsDirectAndIndirectDescriptorsAsOneChain) {
    Driver driver;
    driver.store_text(data, "ping");
    driver.describe(5, {data, 2, Driver::has_next, 2});
    driver.describe(2, {table, 48, Driver::indirect});
    driver.describe(0, {data + 2, 2, Driver::has_next, 2}, table);
    driver.describe(2, {data + 9, 3, Driver::has_next | Driver::writable, 1}, table);
    driver.describe(1, {data + 8, 1, Driver::writable}, table);
    driver.offer(5);

    Chain chain = pop(driver);
    driver.describe(5, {0, 4096});  // Too late to matter.
    std::string request(chain.readable.size(), '\0');
    chain.readable.read(request.data(), request.size());
    EXPECT_EQ(request, "ping");
    chain.writable.write("pong", 4);
    driver.queue().push(chain, 4);

    EXPECT_EQ(driver.load_text(data + 8, 4), "gpon");
    EXPECT_THAT(driver.collect(), testing::Optional(testing::FieldsAre(5, 4)));
    EXPECT_FALSE(driver.queue().pop());
}

TEST(Queue, TakesCompletionsFromManyThreadsAcrossTheWrap) {
    Driver driver(feature::rings, UINT16_MAX - 5);
    std::vector<Chain> chains;
    for (std::uint16_t head = 0; head < Driver::size; ++head) {
        driver.describe(head, {data, 1});
        driver.offer(head);
        chains.insert(chains.begin(), pop(driver));
    }
    {
        std::vector<std::jthread> threads;
        threads.reserve(chains.size());
        for (const Chain& chain : chains) {
            threads.emplace_back([&] {
                driver.queue().push(chain, chain.head);
                driver.queue().notify();
            });
        }
    }
    std::set<std::uint32_t> heads;
    while (const auto used = driver.collect()) {
        EXPECT_EQ(used->written, used->head);
        heads.insert(used->head);
    }
    EXPECT_EQ(heads.size(), Driver::size);
    EXPECT_TRUE(clear_event(driver.call));
}

TEST(Queue, AsksForAKickOnlyWhenEmpty) {
    Driver driver;
    serve_one(driver);
    clear_event(driver.kick);
    serve_one(driver);
    EXPECT_FALSE(clear_event(driver.kick));
    EXPECT_FALSE(driver.queue().pop());
    serve_one(driver);
    EXPECT_TRUE(clear_event(driver.kick));
}

TEST(Queue, InterruptsOnlyAtTheIndexThatTheDriverNamed) {
    Driver driver;
    driver.store<std::uint16_t>(Driver::used_event, 1);
    for (const bool expected : {false, true, false}) {
        serve_one(driver);
        driver.queue().notify();
        EXPECT_EQ(clear_event(driver.call), expected);
    }
}

TEST(Queue, HonoursTheInterruptFlagWithoutEventIndexes) {
    Driver driver(feature::version_1);
    for (const bool suppressed : {true, false}) {
        driver.store<std::uint16_t>(Driver::available, suppressed ? 1 : 0);
        serve_one(driver);
        driver.queue().notify();
        EXPECT_EQ(clear_event(driver.call), !suppressed);
    }
}

TEST(Queue, BreaksOnceOnAMalformedChain) {
    struct Case {
        const char* reason;
        std::vector<Driver::Descriptor> direct, indirect;
    };
    const Driver::Descriptor to_table{table, 32, Driver::indirect};
    const Case cases[] = {
        {"not guest RAM", {{Driver::ram_size - 1, 2}}},
        {"not guest RAM", {{UINT64_MAX, 2}}},
        {"not guest RAM", {{Driver::ram_size, 16, Driver::indirect}}},
        {"outside its table", {{data, 1, Driver::has_next, Driver::size}}},
        {"outside its table", {to_table}, {{data, 1, Driver::has_next, 2}}},
        {"outside its table", {{table, 0, Driver::indirect}}},
        {"loops", {{data, 1, Driver::has_next, 1}, {data, 0, Driver::has_next, 0}}},
        {"loops", {to_table}, {{data, 1, Driver::has_next, 0}}},
        {"out of place", {to_table}, {to_table}},
        {"out of place", {{table, 16, Driver::indirect | Driver::has_next}}},
        {"has 17 bytes", {{table, 17, Driver::indirect}}},
        {"follows a writable", {{data, 0, Driver::writable | Driver::has_next, 1}, {data, 1}}},
    };
    for (const Case& bad : cases) {
        Driver driver;
        std::uint16_t index = 0;
        for (const auto& descriptor : bad.direct) driver.describe(index++, descriptor);
        index = 0;
        for (const auto& descriptor : bad.indirect) driver.describe(index++, descriptor, table);
        driver.offer(0);
        EXPECT_FALSE(driver.queue().pop()) << bad.reason;
        driver.describe(0, {data, 1});
        EXPECT_FALSE(driver.queue().pop()) << bad.reason;
        EXPECT_THAT(driver.faults, ElementsAre(HasSubstr(bad.reason)));
    }
}

TEST(Queue, NeverHasMoreChainsOutThanItsSize) {
    Driver driver;
    for (unsigned count = 0; count <= Driver::size; ++count) {
        driver.offer(0);
        EXPECT_EQ(driver.queue().pop().has_value(), count < Driver::size);
    }
    EXPECT_THAT(driver.faults, ElementsAre(HasSubstr("more chains")));
}

TEST(Queue, ResumesFromSavedStateAndKicksForWhatWaits) {
    Driver driver;
    serve_one(driver);
    driver.offer(7);
    clear_event(driver.kick);
    driver.restart(decode<QueueState>(encode(driver.queue().state())));
    EXPECT_TRUE(clear_event(driver.kick));
    EXPECT_EQ(pop(driver).head, 7);
}

TEST(Queue, RefusesUnsoundState) {
    Driver driver;
    const auto with = [&](auto field, auto value) {
        return [=, &driver] {
            QueueState state = driver.queue().state();
            state.*field = static_cast<std::remove_reference_t<decltype(state.*field)>>(value);
            driver.restart(state);
        };
    };
    for (const int size : {0, 12, 2048}) EXPECT_THAT(with(&QueueState::size, size), FailsWith("entries"));
    EXPECT_THAT(with(&QueueState::descriptors, 8), FailsWith("not aligned"));
    EXPECT_THAT(with(&QueueState::available, 0x401), FailsWith("not aligned"));
    EXPECT_THAT(with(&QueueState::used, Driver::ram_size - 8), FailsWith("not guest RAM"));
    EXPECT_THAT(with(&QueueState::next_used, 1), FailsWith("too far apart"));
    EXPECT_THAT([] { Driver{feature::event_index}; }, FailsWith("older than virtio 1.0"));
}

TEST(Queue, KeepsRandomChainsInsideGuestMemory) {
    std::mt19937 random(1);
    const auto below = [&](std::uint64_t limit) { return static_cast<std::uint16_t>(random() % limit); };
    Driver driver;
    std::size_t sound = 0;
    for (int round = 0; round < 5000; ++round) {
        for (std::uint16_t index = 0; index < 2 * Driver::size; ++index) {
            const std::uint64_t address = below(4) == 0 ? Driver::ram_size - below(512) : 16 * below(32);
            driver.describe(index, {address, 16U * below(16), below(8), below(Driver::size + 1)});
        }
        driver.offer(below(Driver::size + 1));
        if (const auto chain = driver.queue().pop()) {
            ++sound;
            for (const ScatterList* buffers : {&chain->readable, &chain->writable}) {
                for (const iovec& piece : buffers->pieces()) {
                    const auto offset = static_cast<std::byte*>(piece.iov_base) - driver.ram().data();
                    ASSERT_GE(offset, 0);
                    ASSERT_LE(offset + piece.iov_len, Driver::ram_size);
                }
            }
        }
        QueueState state = driver.queue().state();
        state.next_available = state.next_used = static_cast<std::uint16_t>(round + 1);
        driver.restart(state);
    }
    EXPECT_EQ(sound + driver.faults.size(), 5000);
    EXPECT_GT(sound, 500);
    EXPECT_GT(driver.faults.size(), 500);
}

}  // namespace
}  // namespace runcell::virtio
