#include "net/netlink/nftables.h"

#include <arpa/inet.h>
// After arpa/inet.h, whose types they would otherwise define.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/error.h"

namespace runcell::net::nft {
namespace {

using netlink::attribute;
using netlink::bytes_of;
using netlink::nested;
using netlink::text;

constexpr std::uint32_t first_slot = NFT_REG32_00;

std::string number(std::uint16_t type, std::uint32_t value) {
    return netlink::number(type, htonl(value));
}

std::string data(std::uint16_t type, std::string_view value) {
    return nested(type, attribute(NFTA_DATA_VALUE, value));
}

Steps step(std::string_view name, const std::string& attributes) {
    return nested(NFTA_LIST_ELEM, text(NFTA_EXPR_NAME, name) + nested(NFTA_EXPR_DATA, attributes));
}

std::string field(std::uint32_t header, std::uint32_t offset, std::uint32_t size) {
    return number(NFTA_PAYLOAD_BASE, header) + number(NFTA_PAYLOAD_OFFSET, offset) +
           number(NFTA_PAYLOAD_LEN, size);
}

Steps compare(std::uint32_t operation, std::string_view value) {
    return step("cmp", number(NFTA_CMP_SREG, first_slot) + number(NFTA_CMP_OP, operation) +
                           data(NFTA_CMP_DATA, value));
}

Steps constant(std::string_view value) {
    return step("immediate", number(NFTA_IMMEDIATE_DREG, first_slot) + data(NFTA_IMMEDIATE_DATA, value));
}

Steps verdict(int code, const std::string& more = {}) {
    const std::string value = nested(NFTA_DATA_VERDICT, number(NFTA_VERDICT_CODE, code) + more);
    return step("immediate",
                number(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT) + nested(NFTA_IMMEDIATE_DATA, value));
}

Steps change_set(std::uint32_t operation, const std::string& set) {
    return step("dynset", text(NFTA_DYNSET_SET_NAME, set) + number(NFTA_DYNSET_OP, operation) +
                              number(NFTA_DYNSET_SREG_KEY, first_slot));
}

netlink::Request request(std::uint8_t family, std::uint16_t type, std::uint16_t flags,
                         const std::string& attributes, std::string action) {
    return {static_cast<std::uint16_t>(NFNL_SUBSYS_NFTABLES << 8 | type), flags,
            bytes_of(nfgenmsg{family}) + attributes, std::move(action)};
}

void transact(const netlink::Socket& socket, std::vector<netlink::Request> requests) {
    const std::string body = bytes_of(nfgenmsg{AF_UNSPEC, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)});
    const std::string action = "change nftables, which needs CAP_NET_ADMIN and CONFIG_NF_TABLES";
    requests.insert(requests.begin(), {NFNL_MSG_BATCH_BEGIN, 0, body, action});
    requests.push_back({NFNL_MSG_BATCH_END, 0, body, action});
    socket.perform(requests);
}

}  // namespace

Steps meta(std::uint32_t key, std::uint32_t slot) {
    return step("meta", number(NFTA_META_KEY, key) + number(NFTA_META_DREG, first_slot + slot));
}

Steps network_header(std::uint32_t offset, std::uint32_t size, std::uint32_t slot) {
    return step("payload", field(NFT_PAYLOAD_NETWORK_HEADER, offset, size) +
                               number(NFTA_PAYLOAD_DREG, first_slot + slot));
}

Steps transport_header(std::uint32_t offset, std::uint32_t size, std::uint32_t slot) {
    return step("payload", field(NFT_PAYLOAD_TRANSPORT_HEADER, offset, size) +
                               number(NFTA_PAYLOAD_DREG, first_slot + slot));
}

Steps connection(std::uint32_t key) {
    return step("ct", number(NFTA_CT_KEY, key) + number(NFTA_CT_DREG, first_slot));
}

Steps destination_type() {
    return step("fib", number(NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE) +
                           number(NFTA_FIB_FLAGS, NFTA_FIB_F_DADDR) + number(NFTA_FIB_DREG, first_slot));
}

Steps socket_is_transparent() {
    return step("socket",
                number(NFTA_SOCKET_KEY, NFT_SOCKET_TRANSPARENT) + number(NFTA_SOCKET_DREG, first_slot));
}

Steps ipv6_extension(std::uint8_t type, std::uint32_t offset, std::uint32_t size) {
    return step("exthdr", number(NFTA_EXTHDR_DREG, first_slot) + attribute(NFTA_EXTHDR_TYPE, byte(type)) +
                              number(NFTA_EXTHDR_OFFSET, offset) + number(NFTA_EXTHDR_LEN, size));
}

Steps equals(std::string_view value) {
    return compare(NFT_CMP_EQ, value);
}

Steps differs(std::string_view value) {
    return compare(NFT_CMP_NEQ, value);
}

Steps masked(std::string_view mask) {
    const std::string zero(mask.size(), '\0');
    return step("bitwise", number(NFTA_BITWISE_SREG, first_slot) + number(NFTA_BITWISE_DREG, first_slot) +
                               number(NFTA_BITWISE_LEN, static_cast<std::uint32_t>(mask.size())) +
                               data(NFTA_BITWISE_MASK, mask) + data(NFTA_BITWISE_XOR, zero));
}

Steps has_any_bit(std::string_view mask) {
    return masked(mask) + differs(std::string(mask.size(), '\0'));
}

Steps is_in(const std::string& set) {
    return step("lookup", text(NFTA_LOOKUP_SET, set) + number(NFTA_LOOKUP_SREG, first_slot));
}

Steps add_to(const std::string& set) {
    return change_set(NFT_DYNSET_OP_UPDATE, set);
}

Steps remove_from(const std::string& set) {
    return change_set(NFT_DYNSET_OP_DELETE, set);
}

Steps set_mark(std::uint32_t mark) {
    return constant(bytes_of(mark)) +
           step("meta", number(NFTA_META_KEY, NFT_META_MARK) + number(NFTA_META_SREG, first_slot));
}

Steps set_packet_type(std::uint8_t type) {
    return constant(byte(type)) +
           step("meta", number(NFTA_META_KEY, NFT_META_PKTTYPE) + number(NFTA_META_SREG, first_slot));
}

Steps redirect_to_loaded_port() {
    return step("redir", number(NFTA_REDIR_REG_PROTO_MIN, first_slot));
}

Steps set_port(std::uint32_t offset, std::uint16_t port, std::uint32_t checksum_offset) {
    return constant(big_endian(port)) +
           step("payload", field(NFT_PAYLOAD_TRANSPORT_HEADER, offset, sizeof port) +
                               number(NFTA_PAYLOAD_SREG, first_slot) +
                               number(NFTA_PAYLOAD_CSUM_TYPE, NFT_PAYLOAD_CSUM_INET) +
                               number(NFTA_PAYLOAD_CSUM_OFFSET, checksum_offset));
}

Steps forward_to(int interface) {
    return constant(bytes_of(interface)) + step("fwd", number(NFTA_FWD_SREG_DEV, first_slot));
}

Steps copy_to(int interface) {
    return constant(bytes_of(interface)) + step("dup", number(NFTA_DUP_SREG_DEV, first_slot));
}

// As iptables does it, which more kernels have than nftables' own way.
Steps send_to_queue(std::uint16_t queue) {
    return step("target", text(NFTA_TARGET_NAME, "NFQUEUE") + number(NFTA_TARGET_REV, 0) +
                              attribute(NFTA_TARGET_INFO, bytes_of(std::uint64_t{queue})));
}

Steps accept() {
    return verdict(NF_ACCEPT);
}

Steps go_to(const std::string& chain) {
    return verdict(NFT_GOTO, text(NFTA_VERDICT_CHAIN, chain));
}

std::string byte(std::uint8_t value) {
    return bytes_of(value);
}

std::string big_endian(std::uint16_t value) {
    return bytes_of(htons(value));
}

Table::Table(std::uint8_t family, std::string name, std::string_view needs, Lifetime lifetime)
    : family_(family), name_(std::move(name)) {
    add(NFT_MSG_NEWTABLE, NLM_F_EXCL,
        number(NFTA_TABLE_FLAGS, lifetime == Lifetime::sockets ? NFT_TABLE_F_OWNER : 0), "table", needs);
}

// Every kind of message names its table in its first attribute.
void Table::add(std::uint16_t type, std::uint16_t flags, const std::string& attributes, std::string_view what,
                std::string_view needs) {
    const std::string action =
        format("add an nftables {}{}{}", what, needs.empty() ? "" : ", which needs ", needs);
    requests_.push_back(
        request(family_, type, flags | NLM_F_CREATE, text(NFTA_TABLE_NAME, name_) + attributes, action));
}

void Table::add_chain(const std::string& name, const std::optional<Hook>& hook, std::string_view needs) {
    std::string attributes = text(NFTA_CHAIN_NAME, name);
    if (hook) {
        const std::string device = hook->device.empty() ? "" : text(NFTA_HOOK_DEV, hook->device);
        attributes += nested(NFTA_CHAIN_HOOK, number(NFTA_HOOK_HOOKNUM, hook->number) +
                                                  number(NFTA_HOOK_PRIORITY, hook->priority) + device) +
                      text(NFTA_CHAIN_TYPE, hook->chain_type);
    }
    add(NFT_MSG_NEWCHAIN, 0, attributes, "chain", needs);
}

void Table::add_rule(const std::string& chain, const Steps& steps, std::string_view needs) {
    add(NFT_MSG_NEWRULE, NLM_F_APPEND, text(NFTA_RULE_CHAIN, chain) + nested(NFTA_RULE_EXPRESSIONS, steps),
        "rule", needs);
}

// Given a size, the kernel would allocate a megabyte for it at once.
void Table::add_expiring_set(const std::string& name, std::uint32_t key_type, std::uint32_t key_size,
                             std::chrono::milliseconds lifetime) {
    add(NFT_MSG_NEWSET, 0,
        text(NFTA_SET_NAME, name) + number(NFTA_SET_ID, static_cast<std::uint32_t>(requests_.size())) +
            number(NFTA_SET_FLAGS, NFT_SET_TIMEOUT | NFT_SET_EVAL) + number(NFTA_SET_KEY_TYPE, key_type) +
            number(NFTA_SET_KEY_LEN, key_size) +
            attribute(NFTA_SET_TIMEOUT, bytes_of(htobe64(lifetime.count()))) +
            number(NFTA_SET_GC_INTERVAL, static_cast<std::uint32_t>(lifetime.count() / 2)),
        "set", {});
}

void Table::commit(const netlink::Socket& owner) const try {
    transact(owner, requests_);
} catch (const SystemError& error) {
    if (error.code() != ENOENT) throw;
    // That is how the kernel says it, but engines would take those words for a missing command.
    const std::string_view message = error.what();
    fail("{}: the kernel does not have it", message.substr(0, message.rfind(':')));
}

netlink::Socket open_socket() {
    return within("reach nftables, which needs CONFIG_NF_TABLES",
                  [] { return netlink::Socket(NETLINK_NETFILTER); });
}

void remove_table(const netlink::Socket& owner, std::uint8_t family, const std::string& name) {
    transact(owner,
             {request(family, NFT_MSG_DELTABLE, 0, text(NFTA_TABLE_NAME, name), "remove an nftables table")});
}

}  // namespace runcell::net::nft
