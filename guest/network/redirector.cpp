#include "guest/network/redirector.h"

#include <netinet/in.h>
// After the C library's, which they defer to.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "net/netlink/nftables.h"

namespace runcell::guest {
namespace {

using namespace net::nft;

constexpr std::uint16_t tag = 0x6365;

// A mark begins with the port, as a rule wants it, and ends with the tag.
std::uint32_t mark_for(std::uint16_t port) {
    return net::netlink::front<std::uint32_t>(big_endian(port) + big_endian(tag));
}

net::netlink::Socket add_rule() {
    constexpr int before_all_other_nat = -199;
    net::netlink::Socket filter = open_socket();
    Table table(NFPROTO_INET, "runcell-redirect", "CONFIG_NF_TABLES_INET");
    table.add_chain("output", Hook{NF_INET_LOCAL_OUT, before_all_other_nat, "", "nat"});
    table.add_rule("output", meta(NFT_META_MARK) + masked(big_endian(0) + big_endian(UINT16_MAX)) +
                                 equals(big_endian(0) + big_endian(tag)) + meta(NFT_META_MARK) +
                                 redirect_to_loaded_port());
    table.commit(filter);
    return filter;
}

}  // namespace

Fd Redirector::connect(const net::Endpoint& original, std::uint16_t port) {
    if (!filter_) filter_ = add_rule();
    return net::open_client(SOCK_STREAM, original, mark_for(port));
}

}  // namespace runcell::guest
