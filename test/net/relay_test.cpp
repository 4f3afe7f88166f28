#include "base/async_channel.h"
#include "base/socket.h"
#include "net/relay/port_mirror.h"
#include "net/relay/resolver_relay.h"
#include "test/net/namespace.h"

namespace runcell::net {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Relays = test::InNetworkNamespace;

std::size_t open_descriptors() {
    return list_folder(open_folder("/proc/self/fd")).size();
}

TEST(AsyncChannel, BothEndsMaySendMoreThanTheSocketHolds) {
    EventLoop loop;
    std::vector<std::string> heard[2];
    AsyncChannel one(loop, 1 << 20,
                     [&](std::string_view message) { heard[0].push_back(decode<std::string>(message)); });
    AsyncChannel other(loop, 1 << 20,
                       [&](std::string_view message) { heard[1].push_back(decode<std::string>(message)); });
    const std::vector<std::string> messages{"early", std::string(900'000, 'x'), "", "last"};
    std::pair<Fd, Fd> ends = make_socket_pair();
    other.attach(std::move(ends.second));
    for (const std::string& message : messages) {
        one.send(message);
        other.send(message);
    }
    EXPECT_TRUE(one.congested());
    one.attach(std::move(ends.first));
    while (loop.run_once(0ms)) continue;
    EXPECT_EQ(heard[0], messages);
    EXPECT_EQ(heard[1], messages);
    EXPECT_FALSE(one.congested());
}

TEST(AsyncChannel, HoldsABoundedAmountForAPeerThatLiesOrDoesNotRead) {
    EventLoop loop;
    AsyncChannel channel(loop, 100, [](std::string_view) {});
    std::pair<Fd, Fd> ends = make_socket_pair();
    channel.attach(std::move(ends.first));
    const auto flood = [&] {
        for (int count = 0; count < 100; ++count) channel.send(std::string(100'000, 'x'));
    };
    EXPECT_THAT(flood, FailsWith("stopped reading"));
    send_all(ends.second, encode(std::uint32_t{101}));
    EXPECT_THAT([&] { loop.run_once(0ms); }, FailsWith("over the limit of 100"));
}

TEST_F(Relays, PortsOpenAndCloseWithTheGuestsAndAreBounded) {
    EventLoop loop;
    std::vector<Endpoint> reached;
    PortMirror mirror(loop, [&](Fd connection) { reached.push_back(local_endpoint(connection)); });
    const Endpoint taken = parse_endpoint("127.0.0.1", 81), web = parse_endpoint("127.0.0.7", 80);
    const Fd rival = open_server(SOCK_STREAM, taken);
    EXPECT_THAT(mirror.mirror({parse_endpoint("::", 80), taken}),
                ElementsAre(HasSubstr("127.0.0.1:81: address already in use")));
    const Fd client = open_client(SOCK_STREAM, web);
    ASSERT_TRUE(loop.run_once(30s));
    EXPECT_THAT(reached, ElementsAre(web));

    EXPECT_THAT(mirror.mirror({}), IsEmpty());
    const std::size_t before = open_descriptors();
    std::vector<Endpoint> many;
    for (std::uint16_t port = 1000; port < 3000; ++port) many.push_back(parse_endpoint("0.0.0.0", port));
    EXPECT_THAT(mirror.mirror(many), ElementsAre(HasSubstr("only 512")));
    EXPECT_EQ(open_descriptors(), before + protocol::listener_limit);
    EXPECT_THAT(shell("ss --no-header --listening --tcp sport = 80"), IsEmpty());
}

TEST_F(Relays, QueriesReachOnlyResolversAndTakeBoundedDescriptors) {
    EventLoop loop;
    std::vector<protocol::Datagram> answers;
    ResolverRelay relay(loop, [&](const protocol::Datagram& answer) { answers.push_back(answer); });
    const Endpoint resolver = parse_endpoint("127.0.0.11", 53), other = parse_endpoint("127.0.0.1", 53);
    const Fd server = open_server(SOCK_DGRAM, resolver), bystander = open_server(SOCK_DGRAM, other);
    const Fd listener = open_server(SOCK_STREAM, other);
    relay.allow({resolver});
    const std::size_t before = open_descriptors();

    const Endpoint client = parse_endpoint("127.0.0.1", 4000);
    relay.ask({other, client, "query"});
    EXPECT_FALSE(relay.dial(other));
    EXPECT_EQ(open_descriptors(), before);

    relay.ask({resolver, client, "query"});
    ASSERT_EQ(wait_readable({bystander.get(), server.get()}, 30s), 1);
    SocketAddress sender;
    char query[16];
    ASSERT_EQ(::recvfrom(server.get(), query, sizeof query, 0, sender.get(), &sender.size), 5);
    ::sendto(server.get(), "answer", 6, 0, sender.get(), sender.size);
    ASSERT_TRUE(loop.run_once(30s));
    ASSERT_EQ(answers.size(), 1);
    EXPECT_EQ(encode(answers[0]), encode(protocol::Datagram{resolver, client, "answer"}));

    for (std::uint16_t port = 1; port < 1000; ++port)
        relay.ask({resolver, parse_endpoint("127.0.0.1", port), "query"});
    EXPECT_EQ(open_descriptors(), before + ResolverRelay::client_limit);
}

}  // namespace
}  // namespace runcell::net
