#include "net/wiring/firewall.h"

#include "test/net/namespace.h"

namespace runcell::net {
namespace {

using Findings = Firewall::Findings;

class Firewalls : public test::InNetworkNamespace {
protected:
    // In a new namespace. One reader is older than the rules.
    static Findings found_after(const std::string& script) {
        check(::unshare(CLONE_NEWNET), "make a network namespace");
        Firewall earlier;
        EXPECT_EQ(earlier.look(true), Findings{});
        shell("ip link add eth0 type veth peer name peer\n" + script);
        const Findings found = Firewall().look(false);
        EXPECT_EQ(earlier.look(false), found);
        return found;
    }

    static std::string dockers_rules(const std::string& program) {
        return format(R"(nat() {{ {} -t nat "$@"; }}
            nat -N DOCKER_OUTPUT; nat -I OUTPUT -d 127.0.0.11 -j DOCKER_OUTPUT
            nat -N DOCKER_POSTROUTING; nat -I POSTROUTING -d 127.0.0.11 -j DOCKER_POSTROUTING
            nat -I DOCKER_OUTPUT -d 127.0.0.11 -p udp --dport 53 -j DNAT --to-destination 127.0.0.11:4000
            nat -I DOCKER_POSTROUTING -s 127.0.0.11 -p udp --sport 4000 -j SNAT --to-source :53
            )",
                      program);
    }
};

TEST_F(Firewalls, RulesThatFramesWouldSkipAreFound) {
    const std::string scripts[] = {
        "nft 'table inet t { chain c { type filter hook input priority 0; policy drop; }; }'",
        "nft 'table ip runcell-own { chain c { type filter hook output priority 0; tcp dport 25 drop; }; }'",
        "nft 'table netdev t { chain c { type filter hook ingress device lo priority 0; drop; }; }'",
        "iptables-nft -A OUTPUT ! -d 127.0.0.11 -j DROP",
        dockers_rules("iptables-nft") + "nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001",
        dockers_rules("iptables-legacy") + "nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001",
        "iptables-legacy -A OUTPUT ! -d 127.0.0.11 -j DROP",
        "iptables-legacy -P INPUT DROP",
        "ip6tables-legacy -t raw -A PREROUTING -j DROP"};
    for (const std::string& script : scripts)
        EXPECT_EQ(found_after(script), Findings{.has_rules = true}) << script;
    EXPECT_EQ(found_after("ip xfrm policy add dst 192.0.2.0/24 dir out action block"),
              Findings{.has_ipsec = true});
}

TEST_F(Firewalls, RulesThatHoldOrDoNothingPass) {
    EXPECT_EQ(found_after(dockers_rules("iptables-nft") + dockers_rules("iptables-legacy") + R"(
        iptables-legacy -N unused; iptables-legacy -A unused -j DROP; ip6tables-legacy -nL
        nft 'table ip docker-dns {
                chain dns-dnat { type nat hook output priority -100; ip daddr 127.0.0.11 tcp dport 53 counter dnat to 127.0.0.11:4000; }
                chain dns-snat { type nat hook postrouting priority 100; ip saddr 127.0.0.11 tcp sport 4000 counter snat to :53; }; }
            table ip runcell-policy-7 { chain out { type filter hook output priority 0; drop; }; }
            table inet t { chain empty { type filter hook input priority 0; }; chain unused { drop; }; }
            table netdev t { chain c { type filter hook ingress device eth0 priority 5; policy drop; }; }')"),
              Findings{});
}

}  // namespace
}  // namespace runcell::net
