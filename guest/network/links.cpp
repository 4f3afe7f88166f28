#include "guest/network/links.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>
// After the C library's, which they defer to.
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include <set>

#include "base/file.h"
#include "container/kernel_settings.h"
#include "net/wiring/links.h"

namespace runcell::guest {
namespace {

using namespace net::netlink;
using protocol::Link;
using protocol::NetworkEntry;

Socket enter_new_namespace() {
    check(::unshare(CLONE_NEWNET), "make a network namespace");
    container::bring_up_loopback();
    return Socket(NETLINK_ROUTE);
}

// Segmentation depends on this, and goes off with it.
void compute_own_checksums(const Socket& routes, const std::string& name) {
    ethtool_value setting{.cmd = ETHTOOL_STXCSUM, .data = 0};
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = reinterpret_cast<char*>(&setting);
    check(::ioctl(routes.fd().get(), SIOCETHTOOL, &request), "turn off offloads");
}

std::string_view describe(const NetworkEntry& entry) {
    switch (entry.type) {
    case RTM_NEWADDR:
        return "add an address";
    case RTM_NEWROUTE:
        return entry.link == NetworkEntry::several_links ? "add a route with several next hops"
                                                         : "add a route";
    case RTM_NEWRULE:
        return "add a routing rule";
    default:
        return "add a neighbour";
    }
}

}  // namespace

Links::Links() : outer_(NETLINK_ROUTE), inner_(enter_new_namespace()) {}

// It stays down until it is needed, since only then does its driver allocate buffers.
int Links::trunk() {
    if (trunk_ != 0) return trunk_;
    const int index = net::link_index(outer_, "eth0");
    net::forbid_own_addresses(outer_, index);
    net::change_link(outer_, index, IFF_UP, IFF_UP, number(IFLA_MTU, ETH_MAX_MTU));
    return trunk_ = index;
}

Links::Copy Links::create(const Link& link) {
    // The kernel would look for its real name beside the device, where there is an eth0 already.
    const std::string name = format("runcell.{}", link.tag);
    const std::string vlan =
        text(IFLA_INFO_KIND, "vlan") + nested(IFLA_INFO_DATA, attribute(IFLA_VLAN_ID, bytes_of(link.tag)));
    outer_.perform({RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL,
                    bytes_of(ifinfomsg{}) + text(IFLA_IFNAME, name) + number(IFLA_LINK, trunk()) +
                        number(IFLA_NET_NS_PID, ::getpid()) + nested(IFLA_LINKINFO, vlan),
                    "add the interface"});
    const int index = net::link_index(inner_, name);
    // The host's namespace goes on configuring itself, and the guest is told the outcome.
    net::forbid_own_addresses(inner_, index);
    write_setting(format("/proc/sys/net/ipv6/conf/{}/accept_ra", name), "0");
    if (!link.offloads) compute_own_checksums(inner_, name);
    return {{.tag = link.tag, .name = name}, index};
}

void Links::update(Copy& copy, const Link& link) const {
    const Link& old = copy.original;
    std::string changes;
    if (link.name != old.name) changes += text(IFLA_IFNAME, link.name);
    if (link.address != old.address) changes += attribute(IFLA_ADDRESS, link.address);
    if (link.mtu != old.mtu) changes += number(IFLA_MTU, link.mtu);
    const unsigned flags = (link.up ? IFF_UP : 0) | (link.arp ? 0 : IFF_NOARP);
    net::change_link(inner_, copy.index, flags, IFF_UP | IFF_NOARP, changes);
    copy.original = link;
}

int Links::index_of(int link) const {
    if (link == 0 || link == net::loopback_index) return link;
    const auto copy = copies_.find(link);
    if (copy == copies_.end()) throw SystemError(ENODEV, "find the interface of an address or route");
    return copy->second.index;
}

void Links::send(const NetworkEntry& entry, bool adding) const {
    const bool has_hops = entry.link == NetworkEntry::several_links;
    Request request =
        net::request_for(entry, has_hops ? 0 : index_of(entry.link), std::string(describe(entry)));
    if (has_hops) {
        const std::string_view hops = Attributes(entry.body, sizeof(rtmsg))[RTA_MULTIPATH];
        request.body.replace(hops.data() - entry.body.data(), hops.size(),
                             net::translate_hops(hops, [this](int link) { return index_of(link); }));
    }
    if (!adding) {
        ++request.type;  // Each RTM_DEL follows its RTM_NEW.
        request.flags = 0;
    }
    try {
        inner_.perform(request);
    } catch (const SystemError& error) {
        // EACCES: the config has turned IPv6 off. And whatever cannot be removed has gone already.
        if (adding && error.code() != EEXIST && error.code() != EACCES) throw;
    }
}

std::string Links::apply(const protocol::NetworkState& state) {
    std::string failure;
    const auto attempt = [&](std::string_view subject, auto step) {
        try {
            within(subject, step);
        } catch (const std::exception& error) {
            if (failure.empty()) failure = error.what();
        }
    };

    // When one of these loses an address or goes down, the kernel removes more than it is asked to.
    std::set<int> disturbed;
    const std::vector<NetworkEntry> old = std::exchange(entries_, {});
    for (auto entry = old.rbegin(); entry != old.rend(); ++entry) {
        if (std::ranges::count(state.entries, *entry) > 0) continue;
        disturbed.insert(entry->link);
        attempt("in the guest", [&] { send(*entry, false); });
    }
    std::erase_if(copies_, [&](const auto& item) {
        const auto kept = std::ranges::find(state.links, item.first, &Link::index);
        if (kept != state.links.end() && kept->tag == item.second.original.tag) return false;
        const Request removal{RTM_DELLINK, 0, bytes_of(ifinfomsg{.ifi_index = item.second.index}),
                              "remove an interface"};
        attempt("in the guest", [&] { inner_.perform(removal); });
        return true;
    });
    for (const Link& link : state.links) {
        attempt(link.name + " in the guest", [&] {
            if (!copies_.contains(link.index)) copies_.emplace(link.index, create(link));
            Copy& copy = copies_.at(link.index);
            if (copy.original == link) return;
            disturbed.insert(link.index);
            update(copy, link);
        });
    }
    if (!disturbed.empty()) disturbed.insert(NetworkEntry::several_links);
    for (const NetworkEntry& entry : state.entries) {
        attempt("in the guest", [&] {
            if (disturbed.contains(entry.link) || std::ranges::count(old, entry) == 0) send(entry, true);
            entries_.push_back(entry);
        });
    }
    return failure;
}

}  // namespace runcell::guest
