#include "base/channel.h"

#include <random>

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
