#include "executor/vm/supervisor/namespace_wiring.h"

#include <sys/socket.h>

#include "base/socket.h"
#include "base/text.h"
#include "net/netlink/nftables.h"
#include "net/wiring/routing.h"

namespace runcell::executor::vm {
namespace {

using protocol::Link;

constexpr std::size_t link_limit = 256;
// See firmware/patches/vlan-owner.patch. A new tag also has the guest make the interface anew.
constexpr std::uint16_t first_routed_tag = 2048;

// An abstract socket's name is unique in its network namespace, and is free again when its holder ends.
Fd claim_namespace() {
    const UnixAddress address(std::string(1, '\0') + "runcell-vm");
    Fd claim = make_unix_socket(SOCK_STREAM | SOCK_NONBLOCK);
    if (::bind(claim.get(), address.get(), address.size) < 0) {
        // The holder may be ending. It never accepts, so this connection lasts as long as it does.
        const Fd probe = make_unix_socket(SOCK_STREAM | SOCK_NONBLOCK);
        if (::connect(probe.get(), address.get(), address.size) == 0)
            wait_readable({probe.get()}, std::chrono::seconds(2));
        if (::bind(claim.get(), address.get(), address.size) < 0)
            fail("linux.namespaces: another VM has this network namespace");
    }
    check(::listen(claim.get(), 16), "claim the network namespace");
    return claim;
}

}  // namespace

NamespaceWiring::NamespaceWiring(MonitorLink& taker, bool is_filtered)
    : claim_(claim_namespace()), taker_(taker), is_filtered_(is_filtered) {}

// An interface may be renamed or removed between the survey and the rules.
NamespaceWiring::Outcome NamespaceWiring::follow() {
    Outcome outcome = follow_once();
    return outcome.failure.empty() || findings_.has_ipsec ? outcome : follow_once();
}

NamespaceWiring::Outcome NamespaceWiring::follow_once() {
    events_.discard_events();
    std::set<int> taps;
    for (const auto& [index, port] : ports_) {
        if (port.diversion) taps.insert(port.diversion->tap_index());
    }
    net::Survey survey = net::survey(routes_, taps);
    Outcome outcome{std::move(survey.state)};
    std::vector<Link>& links = outcome.state.links;
    if (links.size() > link_limit) fail("the network namespace has more than {} interfaces", link_limit);
    if (!survey.unsupported.empty()) outcome.failure = survey.unsupported.front();

    for (auto port = ports_.begin(); port != ports_.end();) {
        const auto link = std::ranges::find(links, port->first, &Link::index);
        if (link == links.end() || link->name != port->second.name) release(port->second);
        port = link == links.end() ? ports_.erase(port) : std::next(port);
    }
    findings_ = firewall_.look(!links.empty());
    if (!is_routed_ && !links.empty() &&
        (findings_.has_rules || survey.has_headerless_link || !net::Diversion::is_possible()))
        begin_routing();
    for (Link& link : links) {
        link.tag = static_cast<std::uint16_t>(port_for(link.index).tag + (is_routed_ ? first_routed_tag : 0));
        // With offloads, a guest could have the host rewrite a packet after it has been judged.
        link.offloads = !is_filtered_ && !is_routed_;
        link.arp = link.arp && !is_routed_;
    }
    if (findings_.has_ipsec && !links.empty()) {
        for (auto& [index, port] : ports_) release(port);
        outcome.failure =
            "the network namespace has an IPsec policy, which a VM's packets would skip: move it outside the "
            "namespace, or use the host executor";
        return outcome;
    }
    if (is_routed_) {
        std::ranges::copy_if(links, std::back_inserter(outcome.routed), &Link::up);
        return outcome;
    }
    for (const Link& link : links) {
        Port& port = ports_.at(link.index);
        try {
            // Engines rename an interface before they bring it up.
            if (link.up && !port.diversion) divert(port, link);
        } catch (const ChannelBroken&) {
            throw;
        } catch (const std::exception& error) {
            release(port);  // So that it is tried again.
            if (outcome.failure.empty()) outcome.failure = format("{}: {}", link.name, error.what());
        }
    }
    return outcome;
}

bool NamespaceWiring::has_firewall_changed() {
    net::Firewall::Findings now = firewall_.look(!ports_.empty());
    if (is_routed_) now.has_rules = findings_.has_rules;
    if (now == findings_) return false;
    for (auto& [index, port] : ports_) release(port);
    return true;
}

void NamespaceWiring::begin_routing() {
    for (auto& [index, port] : ports_) release(port);
    if (!filter_) filter_ = net::nft::open_socket();
    net::add_routing_rules(*filter_);
    is_routed_ = true;
}

NamespaceWiring::Port& NamespaceWiring::port_for(int index) {
    Port& port = ports_[index];
    for (std::uint16_t tag = 1; port.tag == 0; ++tag) {
        if (std::ranges::none_of(ports_, [&](const auto& other) { return other.second.tag == tag; }))
            port.tag = tag;
    }
    return port;
}

void NamespaceWiring::divert(Port& port, const Link& link) {
    if (!filter_) filter_ = net::nft::open_socket();
    const net::Diversion& diversion = port.diversion.emplace(link, routes_, *filter_);
    port.name = link.name;
    taker_.ask(protocol::AttachPort{port.tag, link.offloads}, {diversion.tap().get()});
}

// The monitor lets go first, or the guest's frames would reach the namespace's own stack.
void NamespaceWiring::release(Port& port) {
    if (!port.diversion) return;
    taker_.ask(protocol::DetachPort{port.tag});
    port.diversion.reset();
}

}  // namespace runcell::executor::vm
