#include "base/channel.h"

#include <random>

#include "base/async_channel.h"
#include "base/file.h"
#include "base/process.h"
#include "base/socket.h"
#include "test/support/scratch.h"

namespace runcell::test {
namespace {

using namespace std::chrono_literals;

struct Sample {
    std::vector<std::string> words;
    std::optional<std::int64_t> number;
    std::variant<Done, bool> choice;

    void persist(Archive& archive) { archive(words, number, choice); }
};

TEST(Archive, RoundTrips) {
    const auto copy = decode<Sample>(encode(Sample{{"a", "", std::string(1, '\0')}, -5, true}));
    EXPECT_THAT(copy.words, testing::ElementsAre("a", "", std::string(1, '\0')));
    EXPECT_EQ(copy.number, -5);
    EXPECT_TRUE(std::get<bool>(copy.choice));
}

TEST(Archive, DamagedBytesAreRefusedOrDecodeToThemselves) {
    const std::string good = encode(Sample{{"one", "two"}, 3, false});
    std::mt19937 random(1);
    for (int round = 0; round < 2000; ++round) {
        std::string bytes = good.substr(0, good.size() - random() % 2);
        bytes[random() % bytes.size()] = static_cast<char>(random());
        try {
            EXPECT_EQ(encode(decode<Sample>(bytes)), bytes);
        } catch (const std::runtime_error& error) {
            EXPECT_THAT(error.what(), testing::StartsWith("malformed data"));
        }
    }
}

// One message, as three releases have it.
struct First {
    std::uint32_t number = 0;
};

struct Second {
    std::uint32_t number = 0;
    std::string name;

    void persist(Archive& archive) {
        archive(number);
        archive.since(own_revision, name);
    }
};

struct Third : Second {
    bool flag = false;

    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it is the later revision of that.
    void persist(Archive& archive) {
        Second::persist(archive);
        archive.since(own_revision + 1, flag);
    }
};

struct NewKind {
    static void persist(Archive& archive) { archive.since(own_revision); }
};

TEST(Archive, AppendedFieldsAreLeftOutUntilTheyAreUsed) {
    EXPECT_EQ(encode(Third{{7}}), encode(First{7}));
    EXPECT_EQ(encode(Third{{7, "name"}}), encode(Second{7, "name"}));
    EXPECT_EQ(decode<Third>(encode(First{7})).number, 7);
    EXPECT_EQ(decode<Third>(encode(Second{7, "name"})).name, "name");
    EXPECT_TRUE(decode<Third>(encode(Third{{7}, true})).flag);
    EXPECT_THROW(decode<Second>(encode(Third{{7}, true})), UnknownData);
}

TEST(Channel, PeersLearnEachOthersRevisionAndSendNothingLater) {
    auto [near, far] = make_socket_pair();
    Channel client(std::move(near)), server = Channel::for_serving(std::move(far));
    client.send(Done{});
    server.receive<Done>();
    EXPECT_EQ(server.peer_revision(), std::nullopt);
    server.send(Done{});
    client.receive<Done>();
    EXPECT_EQ(client.peer_revision(), own_revision);

    EXPECT_THAT([&] { client.send(Third{{7}, true}); }, FailsWith("an earlier release"));
    client.send(Third{{7, "name"}});
    EXPECT_EQ(server.receive<Second>().name, "name");
    EXPECT_EQ(server.peer_revision(), own_revision);
}

TEST(Channel, APeerOfRevisionZeroGetsTheFramesThatItKnows) {
    auto [near, far] = make_socket_pair();
    Channel client(std::move(near));
    send_all(far, std::string(8, '\0'));
    client.receive<Done>();
    EXPECT_THAT([&] { client.send(Second{7, "name"}); }, FailsWith("an earlier release"));
    EXPECT_THAT([&] { client.send(NewKind{}); }, FailsWith("an earlier release"));
    client.send(Third{{7}});
    client.send_failure("no");
    client = Channel();
    EXPECT_EQ(read_to_end(far.get()), std::string("\4\0\0\0\0\0\0\0\7\0\0\0\2\0\0\0\1\0\0\0no", 22));
}

TEST(AsyncChannel, GoesOnAfterAMessageThatItDoesNotKnow) {
    auto [near, far] = make_socket_pair();
    EventLoop loop;
    std::vector<std::string> heard;
    AsyncChannel channel(loop, 64, [&](std::string_view bytes) {
        heard.push_back(std::to_string(decode<First>(bytes).number));
    });
    channel.on_unknown = [&](const UnknownData& cause) { heard.emplace_back(cause.what()); };
    channel.attach(std::move(near));
    send_all(far, frame::make(encode(Second{1, "a"})) + std::string("\4\0\0\0\2\0\0\0", 8));
    loop.run_once();
    EXPECT_THAT(heard, testing::ElementsAre("malformed data: 9 bytes are left over", "2"));
}

TEST(Channel, CarriesAChildsDescriptorAndThenItsFailure) {
    Child child = spawn({}, [](Channel& parent) -> int {
        const Pipe pipe = make_pipe();
        write_all(pipe.write.get(), "hello");
        parent.send(Done{}, {pipe.read.get()});
        open_file("/no/such", O_RDONLY);
        return 0;
    });
    child.channel.receive<Done>();
    EXPECT_EQ(read_to_end(child.channel.take_fd().get()), "hello");
    EXPECT_THAT([&] { child.channel.receive<Done>(); },
                FailsWith("open /no/such: no such file or directory"));
    EXPECT_EQ(child.process.reap(), 1);
}

TEST(Channel, RefusesAnOversizedMessageAndGivesUpOnAHalfSentOne) {
    auto [near, far] = make_socket_pair();
    Channel receiver(std::move(near), 16);
    send_all(far, encode(std::uint64_t{17}));
    EXPECT_THAT([&] { receiver.receive<Done>(); }, FailsWith("over the limit"));
    send_all(far, encode(std::uint64_t{8}) + "half");
    EXPECT_THROW(receiver.receive<std::uint64_t>(10ms), ChannelBroken);
}

}  // namespace
}  // namespace runcell::test
