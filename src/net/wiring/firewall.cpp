#include "net/wiring/firewall.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
// After the C library's, which they defer to.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/xfrm.h>

#include <set>

#include "base/file.h"
#include "base/text.h"
#include "net/netlink/nftables.h"
#include "net/wiring/routing.h"
#include "net/wiring/survey.h"

namespace runcell::net {
namespace {

using namespace netlink;

std::uint32_t value_of(const Attributes& attributes, std::uint16_t type) {
    return ntohl(attributes.number(type));
}

// Its family, table and name.
std::string identify_chain(const std::string& message, std::uint16_t chain_attribute) {
    const Attributes attributes(message, sizeof(nfgenmsg));
    return format("{} {} {}", front<nfgenmsg>(message).nfgen_family, attributes.text(NFTA_CHAIN_TABLE),
                  attributes.text(chain_attribute));
}

// The policy of a container on the host executor. A VM beside it has a policy filter of its own.
bool is_runcells(std::string_view table) {
    constexpr std::string_view prefix = "runcell-policy-";
    return table == routing_table ||
           (table.starts_with(prefix) && parse_number<std::uint16_t>(table.substr(prefix.size())));
}

bool is_skipped(std::uint8_t family, const Attributes& chain) {
    if (chain[NFTA_CHAIN_HOOK].empty() || family == NFPROTO_BRIDGE ||
        is_runcells(chain.text(NFTA_CHAIN_TABLE)))
        return false;
    const Attributes hook(chain[NFTA_CHAIN_HOOK], 0);
    const bool on_device = family == NFPROTO_NETDEV ||
                           (family == NFPROTO_INET && value_of(hook, NFTA_HOOK_HOOKNUM) == NF_INET_INGRESS);
    return !on_device || hook.text(NFTA_HOOK_DEV) == "lo";  // The guest's loopback is its own.
}

// Queries are relayed to it from inside the namespace, so such a rule does hold.
bool is_for_dockers_resolver(const std::string& rule) {
    if (front<nfgenmsg>(rule).nfgen_family != NFPROTO_IPV4) return false;
    bool has_loaded_address = false;
    for (const std::string_view bytes :
         Attributes(Attributes(rule, sizeof(nfgenmsg))[NFTA_RULE_EXPRESSIONS], 0).all()) {
        const Attributes step(bytes, 0), data(step[NFTA_EXPR_DATA], 0);
        const std::string name = step.text(NFTA_EXPR_NAME);
        const bool loads_field = name == "payload" && !data[NFTA_PAYLOAD_DREG].empty();
        const bool loads_meta = name == "meta" && !data[NFTA_META_DREG].empty();
        if (name != "cmp" && !loads_field && !loads_meta) return false;
        if (name == "cmp" && has_loaded_address && value_of(data, NFTA_CMP_OP) == NFT_CMP_EQ &&
            Attributes(data[NFTA_CMP_DATA], 0)[NFTA_DATA_VALUE] == address_bytes(dockers_resolver()))
            return true;
        const std::uint32_t offset = value_of(data, NFTA_PAYLOAD_OFFSET);
        has_loaded_address = loads_field && value_of(data, NFTA_PAYLOAD_BASE) == NFT_PAYLOAD_NETWORK_HEADER &&
                             (offset == offsetof(iphdr, saddr) || offset == offsetof(iphdr, daddr));
    }
    return false;
}

std::vector<std::string> dump_nftables(const Socket& socket, std::uint16_t type) try {
    return socket.dump(static_cast<std::uint16_t>(NFNL_SUBSYS_NFTABLES << 8 | type), bytes_of(nfgenmsg{}));
} catch (const SystemError& error) {
    if (error.code() != EINVAL) throw;
    return {};  // The kernel has no nftables.
}

// A chain without a hook is reached only from one that has.
bool has_skipped_chain(const Socket& socket) {
    std::set<std::string> skipped;
    for (const std::string& chain : dump_nftables(socket, NFT_MSG_GETCHAIN)) {
        const Attributes attributes(chain, sizeof(nfgenmsg));
        if (!is_skipped(front<nfgenmsg>(chain).nfgen_family, attributes)) continue;
        if (value_of(attributes, NFTA_CHAIN_POLICY) != NF_ACCEPT) return true;
        skipped.insert(identify_chain(chain, NFTA_CHAIN_NAME));
    }
    return !skipped.empty() &&
           std::ranges::any_of(dump_nftables(socket, NFT_MSG_GETRULE), [&](const std::string& rule) {
               return skipped.contains(identify_chain(rule, NFTA_RULE_CHAIN)) &&
                      !is_for_dockers_resolver(rule);
           });
}

bool has_ipsec_policy(const Socket& socket) {
    // Higher directions are those of single sockets.
    return std::ranges::any_of(socket.dump(XFRM_MSG_GETPOLICY, {}), [](const std::string& policy) {
        return front<xfrm_userpolicy_info>(policy).dir < XFRM_POLICY_MAX;
    });
}

}  // namespace

Firewall::Firewall()
    : netlink_sockets_(open_file("/proc/self/net/netlink", O_RDONLY)),
      nftables_unloaded_(exists("/sys/module/nfnetlink/initstate") && !exists("/sys/module/nf_tables")) {}

// Each protocol that is loaded has a socket of the kernel's in every namespace.
void Firewall::open_what_is_loaded(bool uses_nftables) {
    if (nftables_ && ipsec_) return;
    std::set<int> loaded;
    for (const std::string& line : split(read_again(netlink_sockets_), '\n'))
        loaded.insert(parse_number<int>(split(line, ' ').at(1)).value_or(0));
    if (!ipsec_ && loaded.contains(NETLINK_XFRM)) ipsec_.emplace(NETLINK_XFRM);
    if (nftables_ || !(uses_nftables || (loaded.contains(NETLINK_NETFILTER) && !nftables_unloaded_))) return;
    Socket events = nft::open_socket();
    events.subscribe({NFNLGRP_NFTABLES});
    nftables_ = nft::open_socket();
    nftables_events_ = std::move(events);
}

Firewall::Findings Firewall::look(bool uses_nftables) {
    if (nftables_events_) nftables_events_->discard_events();
    open_what_is_loaded(uses_nftables);
    return {(nftables_ && has_skipped_chain(*nftables_)) || legacy_.have_rules(),
            ipsec_ && has_ipsec_policy(*ipsec_)};
}

}  // namespace runcell::net
