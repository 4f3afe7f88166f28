// Holds a workload's IP packets to a policy. It is the workload's only name server, whichever address is
// asked, and so it knows which addresses an allowed name stands for.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "base/event_loop.h"
#include "net/policy/destination_log.h"
#include "net/policy/lookup.h"
#include "net/policy/proxy_routes.h"
#include "net/policy/site_check.h"

namespace runcell::net {

struct PolicyFilterPlan {
    const Policy& policy;
    Channel lookups;       // To spawn_lookups's child.
    Fd refusals, reached;  // Each for a DestinationLog.
    Channel proxy;         // If the policy has proxied hosts.

    std::vector<int> descriptors() const;  // In that order.
};

class PolicyFilter {
public:
    static constexpr std::string_view host_name = "host.internal";

    using Reply = std::function<void(const std::string&)>;

    // `host_alias` is the address at which the workload reaches the host's 127.0.0.1, if it has one.
    PolicyFilter(EventLoop& loop, PolicyFilterPlan plan, std::optional<Address> host_alias);

    EventLoop& loop() const { return loop_; }
    ProxyRoutes& proxy_routes() { return proxy_routes_; }
    Fd dial_relayed(std::uint16_t port);

    // Whether a packet from the workload may go on. If not, `reply` may get one for it, now or later.
    bool lets_out(std::string_view bytes, const Reply& reply);
    void sees_coming_in(std::string_view bytes);  // Its sender may be answered.

    void resolve(std::string_view query, const Reply& reply);

private:
    using Flow = std::tuple<std::uint8_t, Address, std::uint16_t, std::uint16_t>;

    enum class Leave { none, by_name, by_address };

    struct Pending {
        Question question;
        Reply reply;
    };

    void learn(const std::string& name, const std::vector<Address>& addresses);
    void hear_lookup();
    bool stands_for(const Rule& rule, const Address& address) const;
    bool is_denied(const Address& address, std::uint16_t port) const;
    Leave leave_for(const Address& address, std::uint16_t port) const;
    bool allows_site(const std::string& name, std::uint16_t port) const;
    bool passes_site_check(const Packet& segment, const Address& address, const Reply& reply);
    Address meant_by(const Address& address) const;
    void note_reached(std::uint8_t protocol, const Address& address, std::uint16_t port);

    EventLoop& loop_;
    PolicyFilterPlan plan_;
    const std::optional<Address> host_alias_;
    EventLoop::Watch lookup_watch_;
    std::deque<Pending> pending_;
    std::set<std::pair<Address, const Rule*>> named_;  // What the rules' names have resolved to.
    std::set<Flow> callers_, earlier_callers_;
    std::map<Address, std::string> names_;  // The allowed one that last resolved to each.
    Flow last_noted_;
    DestinationLog refused_, reached_;
    SiteCheck site_check_;
    ProxyRoutes proxy_routes_;
};

// Whether a policy lets anything reach the host's own 127.0.0.1.
bool opens_host_loopback(const Policy& policy);

}  // namespace runcell::net
