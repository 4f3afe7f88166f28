#include "test/net/namespace.h"

#include <linux/rtnetlink.h>

#include "net/endpoint.h"
#include "net/netlink/nftables.h"
#include "net/wiring/diversion.h"
#include "net/wiring/survey.h"

namespace runcell::net {
namespace {

using namespace std::chrono_literals;
using protocol::NetworkEntry;
using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Namespace = test::InNetworkNamespace;

constexpr const char* add_eth0 = R"(
    ip link add eth0 mtu 1400 type veth peer name peer
    ip link set eth0 addrgenmode none up
    ip link set peer addrgenmode none up
    ip address add 192.0.2.2/25 dev eth0
)";

Survey look() {
    return survey(netlink::Socket(NETLINK_ROUTE));
}

protocol::Link eth0() {
    const std::vector<protocol::Link> links = look().state.links;
    return links.at(std::ranges::find(links, "eth0", &protocol::Link::name) - links.begin());
}

TEST_F(Namespace, AGlanceSeesNothingInANewOneAndAnythingAdded) {
    const QuickSurvey quick;
    EXPECT_FALSE(quick.sees_anything());
    EXPECT_EQ(look().state, protocol::NetworkState{});
    {
        const Fd resolver = open_server(SOCK_DGRAM, parse_endpoint("127.0.0.11", 53));
        EXPECT_TRUE(quick.sees_anything());
    }
    shell("ip address add 192.0.2.1/32 dev lo");
    EXPECT_TRUE(quick.sees_anything());
    shell("ip address delete 192.0.2.1/32 dev lo");
    EXPECT_FALSE(quick.sees_anything());
    shell("ip route add blackhole 192.0.2.0/24");
    EXPECT_TRUE(quick.sees_anything());
    shell("ip route delete 192.0.2.0/24; ip link add eth0 type veth peer name peer");
    EXPECT_TRUE(quick.sees_anything());
}

TEST_F(Namespace, ASurveyListsEntriesInAnOrderThatCanBeReplayed) {
    const netlink::Socket events = watch_namespace();
    EXPECT_FALSE(events.discard_events());
    shell(add_eth0);
    shell(R"(ip route delete 192.0.2.0/25
             ip route add 198.51.100.1 dev eth0
             ip route add default via 198.51.100.1
             ip rule add from 192.0.2.2 table 7
             ip tuntap add vpn0 mode tun; ip link set vpn0 up; ip route add 203.0.113.0/24 dev vpn0)");
    EXPECT_TRUE(events.discard_events());

    const Survey found = look();
    EXPECT_TRUE(found.has_headerless_link);
    EXPECT_THAT(found.unsupported, ElementsAre());
    EXPECT_EQ(eth0().mtu, 1400);
    const std::vector<NetworkEntry>& entries = found.state.entries;
    const auto is = [](int type) { return testing::Field(&NetworkEntry::type, type); };
    ASSERT_THAT(entries, ElementsAre(is(RTM_NEWADDR), is(RTM_NEWROUTE), is(RTM_NEWROUTE), is(RTM_NEWROUTE),
                                     is(RTM_NEWRULE)));
    EXPECT_EQ(netlink::Attributes(entries[0].body, sizeof(ifaddrmsg)).number(IFA_FLAGS), IFA_F_NOPREFIXROUTE);
    EXPECT_EQ(netlink::Attributes(entries[3].body, sizeof(rtmsg))[RTA_GATEWAY],
              address_bytes(parse_endpoint("198.51.100.1")));
}

TEST_F(Namespace, WhatASurveyCannotCarryIsNamed) {
    shell(add_eth0);
    shell(R"(ip route add 203.0.113.0/25 via 192.0.2.1 proto kernel
             ip route add 198.51.100.0/25 encap ip id 1 dst 192.0.2.9 dev eth0
             ip route add 198.51.100.128/25 nexthop via 192.0.2.1 nexthop encap ip id 1 dst 192.0.2.9 dev eth0
             ip neigh add proxy 192.0.2.7 dev eth0)");
    const Survey found = look();
    EXPECT_THAT(found.unsupported,
                ElementsAre(HasSubstr("198.51.100.0/25 encapsulates"),
                            HasSubstr("198.51.100.128/25 encapsulates"), HasSubstr("neighbour 192.0.2.7")));
    EXPECT_EQ(std::ranges::count(found.state.entries, RTM_NEWROUTE, &NetworkEntry::type), 1);
}

TEST_F(Namespace, ResolversAreTheLoopbacksDnsServersAndDockers) {
    shell(add_eth0);
    std::vector<Fd> servers;
    for (const Endpoint& endpoint : {parse_endpoint("127.0.0.11", 40000), parse_endpoint("127.0.0.53", 53),
                                     parse_endpoint("127.0.0.1", 54), parse_endpoint("192.0.2.2", 53)}) {
        servers.push_back(open_server(SOCK_DGRAM, endpoint));
    }
    EXPECT_THAT(find_resolvers(open_file("/proc/self/net/udp", O_RDONLY)),
                ElementsAre(parse_endpoint("127.0.0.11", 53), parse_endpoint("127.0.0.53", 53)));
}

TEST_F(Namespace, ADiversionGivesTheTapTheLinksFramesAndLeavesNothing) {
    shell(add_eth0);
    shell("ip route add 198.51.100.0/24 dev peer");
    const auto describe = [] { return shell("ip -oneline link | cut -d: -f2; nft list ruleset"); };
    const std::string before = describe();
    const netlink::Socket routes(NETLINK_ROUTE), filter = nft::open_socket();
    {
        const Diversion diversion(eth0(), routes, filter);
        EXPECT_THAT(shell("nft flush ruleset; nft list ruleset"), HasSubstr("fwd to \"runcell0\""));

        // The peer asks who has this address.
        const Endpoint stranger = parse_endpoint("198.51.100.7", 7);
        write_all(open_client(SOCK_DGRAM, stranger).get(), "hello");
        for (std::string frame; frame.find(address_bytes(stranger)) == std::string::npos;) {
            ASSERT_TRUE(wait_readable({diversion.tap().get()}, 30s));
            frame.resize(2000);
            frame.resize(read_some(diversion.tap().get(), frame));
        }
    }
    EXPECT_EQ(describe(), before);

    protocol::Link gone = eth0();
    gone.name = "a name that is too long";
    EXPECT_THAT([&] { Diversion(gone, routes, filter); }, FailsWith("add an nftables chain"));
    EXPECT_EQ(describe(), before);
}

TEST_F(Namespace, AStepThatTheKernelLacksIsNamedAndUndoesItsTable) {
    constexpr std::uint8_t ipv4 = 2;
    const netlink::Socket filter = nft::open_socket();
    nft::Table table(ipv4, "trial", {});
    table.add_chain("chain");
    table.add_rule("chain", nft::forward_to(1), "CONFIG_EXAMPLE");  // Only the netdev family has it.
    EXPECT_THAT([&] { table.commit(filter); },
                FailsWith("needs CONFIG_EXAMPLE: the kernel does not have it"));
    EXPECT_THAT(shell("nft list ruleset"), IsEmpty());
}

}  // namespace
}  // namespace runcell::net
