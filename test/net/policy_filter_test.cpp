#include "net/policy/policy_filter.h"

#include <netinet/in.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "net/policy/localhost.h"
#include "test/support/scratch.h"

namespace runcell::net {
namespace {

using namespace std::string_literals;

std::string tcp_to(const std::string& host, std::uint16_t port, char flags = 2) {
    const Address address = parse_address(host).value();
    const std::string segment = "\x12\x34"s + static_cast<char>(port >> 8) + static_cast<char>(port) +
                                std::string(9, '\0') + flags + std::string(6, '\0');
    const std::string bytes(address.begin(), address.end());
    if (host.find(':') != std::string::npos)
        return "\x60\0\0\0\0\x14\x06\x40"s + std::string(16, '\xfd') + bytes + segment;
    return "\x45\0\0\x28\0\0\0\0\x40\x06\0\0\x0a\0\0\x02"s + bytes.substr(12) + segment;
}

class Enforcement {
public:
    Enforcement(const std::vector<std::string>& allow, const std::vector<std::string>& deny = {}) {
        for (const std::string& text : allow) policy_.allow.push_back(Rule::parse(text));
        for (const std::string& text : deny) policy_.deny.push_back(Rule::parse(text));
        policy_filter.emplace(loop_,
                              PolicyFilterPlan{policy_, Channel(std::move(lookups_.first)),
                                               std::move(refusals.write), open_file("/dev/null", O_WRONLY)},
                              std::nullopt);
    }

    bool lets_out(const std::string& packet) {
        return policy_filter.value().lets_out(packet, [](const std::string&) {});
    }
    bool reaches(const std::string& host, std::uint16_t port = 80) { return lets_out(tcp_to(host, port)); }

private:
    Policy policy_;
    EventLoop loop_;
    std::pair<Fd, Fd> lookups_ = make_socket_pair();

public:
    Pipe refusals = make_pipe();
    std::optional<PolicyFilter> policy_filter;
};

TEST(Policy, RulesAreReadAsPeopleWriteThem) {
    EXPECT_TRUE(Rule::parse(" Example.COM.:443 ").matches("example.com"));
    EXPECT_TRUE(Rule::parse("*.example.com").matches("a.b.example.com"));
    for (const char* other : {"example.com", "badexample.com", "a.example.com.evil"})
        EXPECT_FALSE(Rule::parse("*.example.com").matches(other));
    EXPECT_EQ(Rule::parse("[2001:db8::/32]:22").port, 22);
    EXPECT_EQ(Rule::parse("2001:db8::22").port, 0);
    EXPECT_EQ(Rule::parse("10.0.0.0/8:22").port, 22);
    for (const char* bad : {"", "*", "a.*.com", "10.0.0.256", "10.0.0.0/33", "host:0", "host:http",
                            "https://host", "a b", "[]:1", "a..b"})
        EXPECT_THROW(Rule::parse(bad), std::runtime_error) << bad;
}

TEST(Policy, ARuleForTheHostsLoopbackHoldsOrIsRefused) {
    const auto allowing = [](const char* text) { return Policy{{Rule::parse(text)}}; };
    for (const char* text : {"localhost:80", "Host.Internal:80", "host.internal"}) {
        EXPECT_TRUE(opens_host_loopback(allowing(text)));
        EXPECT_NO_THROW(check_loopback_rules(allowing(text), true));
        EXPECT_THAT([&] { check_loopback_rules(allowing(text), false); }, test::FailsWith("of its own"));
    }
    for (const char* text : {"localhost", "localhost:53", "[::1]:80", "127.0.0.2"})
        EXPECT_THAT([&] { check_loopback_rules(allowing(text), true); }, test::FailsWith(text));
    for (const char* text : {"all", "::/0", "127.0.0.0/8"})
        EXPECT_NO_THROW(check_loopback_rules(allowing(text), true));

    EXPECT_THAT(localhost_ports(allowing("localhost:80")), testing::ElementsAre(80));
    for (const char* denied : {"localhost", "host.internal:80", "127.0.0.0/8", "::1", "all"})
        EXPECT_THAT(localhost_ports({{Rule::parse("localhost:80")}, {Rule::parse(denied)}}),
                    testing::IsEmpty());
}

TEST(PolicyFilter, AWideRuleDoesNotNameAReservedRange) {
    for (const char* wide : {"all", "0.0.0.0/0", "::/0", "::/3", "8.0.0.0/5"}) {
        Enforcement policy_filter({wide});
        for (const char* host : {"127.0.0.1", "0.0.0.0", "10.0.0.1", "172.31.0.1", "192.168.0.1",
                                 "169.254.1.1", "100.64.0.1", "255.255.255.255", "::1", "fe80::1", "fd00::1",
                                 "::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"})
            EXPECT_FALSE(policy_filter.reaches(host)) << wide << ' ' << host;
    }
    Enforcement policy_filter({"all", "10.1.0.0/16:80", "fd00::/8"}, {"10.1.1.0/25", "192.0.2.1:22"});
    for (const char* host : {"192.0.2.1", "172.32.0.1", "2001:db8::1", "10.1.1.128", "fd00::1"})
        EXPECT_TRUE(policy_filter.reaches(host)) << host;
    EXPECT_FALSE(policy_filter.reaches("10.1.1.127"));
    EXPECT_FALSE(policy_filter.reaches("10.1.0.1", 81));
    EXPECT_FALSE(policy_filter.reaches("192.0.2.1", 22));
}

TEST(PolicyFilter, WhatCouldBeReadInTwoWaysIsDropped) {
    Enforcement policy_filter({"all"});
    const auto with = [](std::string packet, std::size_t at, char byte) {
        return packet.replace(at, 1, 1, byte);
    };
    const std::string v4 = tcp_to("192.0.2.1", 80), v6 = tcp_to("2001:db8::1", 80);
    ASSERT_TRUE(policy_filter.lets_out(v4) && policy_filter.lets_out(v6));
    for (const std::string& packet :
         {with(v4, 0, 0x46), with(v4, 6, 0x20), with(v4, 7, 1), with(v4, 9, IPPROTO_IPIP), with(v4, 3, 19),
          with(v6, 6, IPPROTO_ROUTING), with(v6, 6, IPPROTO_FRAGMENT)})
        EXPECT_FALSE(policy_filter.lets_out(packet));
}

TEST(PolicyFilter, ACallerMayBeAnsweredButNotCalled) {
    Enforcement policy_filter({});
    constexpr char acknowledging = 0x10;
    EXPECT_FALSE(policy_filter.lets_out(tcp_to("192.0.2.1", 80, acknowledging)));
    policy_filter.policy_filter.value().sees_coming_in(
        Packet::parse(tcp_to("192.0.2.1", 80)).value().reset());
    EXPECT_TRUE(policy_filter.lets_out(tcp_to("192.0.2.1", 80, acknowledging)));
    EXPECT_FALSE(policy_filter.lets_out(tcp_to("192.0.2.1", 81, acknowledging)));
    EXPECT_FALSE(policy_filter.reaches("192.0.2.1"));
}

TEST(PolicyFilter, RefusalsAreBounded) {
    Enforcement policy_filter({});
    for (std::uint16_t port = 1; port < 2000; ++port) policy_filter.reaches("192.0.2.1", port / 2);
    policy_filter.policy_filter.reset();
    EXPECT_EQ(split(read_to_end(policy_filter.refusals.read.get()), '\n').size(), DestinationLog::limit);
}

}  // namespace
}  // namespace runcell::net
