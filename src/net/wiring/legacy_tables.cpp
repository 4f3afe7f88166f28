#include "net/wiring/legacy_tables.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
// After the C library's, which they defer to.
#include <linux/netfilter_arp/arp_tables.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>

#include "base/file.h"
#include "base/text.h"
#include "net/netlink/netlink.h"
#include "net/wiring/survey.h"

namespace runcell::net {
namespace {

using netlink::bytes_of;
using netlink::front;

struct Family {
    const char* program;
    const char* names_file;
    int domain, level;
    int get_info;  // The option that follows it gets the entries.
};

constexpr Family families[] = {
    {"iptables-legacy", "ip_tables_names", AF_INET, IPPROTO_IP, IPT_SO_GET_INFO},
    {"ip6tables-legacy", "ip6_tables_names", AF_INET6, IPPROTO_IPV6, IP6T_SO_GET_INFO},
    {"arptables-legacy", "arp_tables_names", AF_INET, IPPROTO_IP, ARPT_SO_GET_INFO}};

// The request for entries is alike in all three.
constexpr std::size_t entries_offset = sizeof(ipt_get_entries);

std::string request_for(const std::string& table, std::size_t size) {
    std::string request = table.substr(0, XT_TABLE_MAXNAMELEN - 1);
    request.resize(size);
    return request;
}

int ask(const Fd& socket, const Family& family, int option, std::string& request) {
    auto size = static_cast<socklen_t>(request.size());
    return ::getsockopt(socket.get(), family.level, option, request.data(), &size);
}

// Unlike the request for a table's layout, this one loads no module. It fails with EAGAIN, for the size, if
// the table is there. It does make an empty table of one whose module is loaded, hence the list where it can
// be had.
std::vector<std::string> probe_tables(const Fd& socket, const Family& family) {
    std::vector<std::string> tables = split("filter nat mangle raw security", ' ');
    std::erase_if(tables, [&](const std::string& table) {
        std::string request = request_for(table, entries_offset);
        return ask(socket, family, family.get_info + 1, request) < 0 && errno != EAGAIN;
    });
    return tables;
}

bool is_for_dockers_resolver(const ipt_entry& entry) {
    const auto matches = [&](in_addr address, in_addr mask, int inverted) {
        return bytes_of(address) == address_bytes(dockers_resolver()) && mask.s_addr == INADDR_NONE &&
               (entry.ip.invflags & inverted) == 0;
    };
    return matches(entry.ip.dst, entry.ip.dmsk, IPT_INV_DSTIP) ||
           matches(entry.ip.src, entry.ip.smsk, IPT_INV_SRCIP);
}

// A built-in chain runs from its hook's entry to its policy. Other chains are reached only from those.
template <class Entry>
bool chain_acts(std::string_view entries, std::size_t start, std::size_t policy) {
    while (start < policy) {
        const auto entry = front<Entry>(entries.substr(start));
        if constexpr (std::is_same_v<Entry, ipt_entry>) {
            if (!is_for_dockers_resolver(entry) || entry.next_offset == 0) return true;
            start += entry.next_offset;
        } else {
            return true;
        }
    }
    const std::size_t verdict = policy + sizeof(Entry) + offsetof(xt_standard_target, verdict);
    return front<int>(entries.substr(verdict)) != -NF_ACCEPT - 1;
}

template <class Info, class Entry>
bool table_acts(const Fd& socket, const Family& family, const std::string& table) {
    Info info{};
    std::string request;
    for (int tries_left = 8;; --tries_left) {
        request = request_for(table, sizeof info);
        check(ask(socket, family, family.get_info, request), "read the tables of", family.program);
        info = front<Info>(request);
        request = request_for(table, entries_offset + info.size);
        request.replace(offsetof(ipt_get_entries, size), sizeof info.size, bytes_of(info.size));
        if (ask(socket, family, family.get_info + 1, request) == 0) break;
        if (errno != EAGAIN || tries_left == 0) throw SystemError(errno, "read the rules of", family.program);
    }
    for (std::size_t hook = 0; hook < std::size(info.hook_entry); ++hook) {
        if ((info.valid_hooks >> hook & 1) != 0 &&
            chain_acts<Entry>(std::string_view(request).substr(entries_offset), info.hook_entry[hook],
                              info.underflow[hook]))
            return true;
    }
    return false;
}

}  // namespace

LegacyTables::LegacyTables() {
    for (std::size_t index = 0; index < names_.size(); ++index)
        names_[index] =
            Fd(::open(format("/proc/self/net/{}", families[index].names_file).c_str(), O_RDONLY | O_CLOEXEC));
}

bool LegacyTables::have_rules() const {
    constexpr std::array finders{table_acts<ipt_getinfo, ipt_entry>, table_acts<ip6t_getinfo, ip6t_entry>,
                                 table_acts<arpt_getinfo, arpt_entry>};
    for (std::size_t index = 0; index < names_.size(); ++index) {
        const Family& family = families[index];
        std::vector<std::string> tables;
        if (names_[index]) tables = split(read_again(names_[index]), '\n');
        if (names_[index] && tables.empty()) continue;
        const Fd socket(::socket(family.domain, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        if (!socket && errno == EAFNOSUPPORT) continue;
        check(socket.get(), "make a socket");
        if (!names_[index]) tables = probe_tables(socket, family);
        for (const std::string& table : tables) {
            if (finders[index](socket, family, table)) return true;
        }
    }
    return false;
}

}  // namespace runcell::net
