// Keeps a guest's network the same as its namespace's, and starts the network relay when that is needed.
// It runs unconfined, so it reads nothing that a guest wrote: the monitor stands between them.
#pragma once

#include "base/async_channel.h"
#include "base/timer.h"
#include "executor/vm/network/relay.h"
#include "executor/vm/network/router.h"
#include "executor/vm/supervisor/namespace_wiring.h"

namespace runcell::executor::vm {

class NetworkWatch {
public:
    // `waiter` sends SyncNetwork. `orders` leads to the monitor's NetworkChannel. A failure, now or later, is
    // told to the waiter and ends the VM.
    NetworkWatch(const SupervisorContext& context, const HeldNamespaces& namespaces, Fd waiter, Fd orders,
                 NetworkRelayPlan relay_plan);
    NetworkWatch(const NetworkWatch&) = delete;
    ~NetworkWatch();  // The taps' rules go, so the monitor must have ended.

private:
    void guard(const std::function<void()>& step);
    void in_namespace(const std::function<void()>& step) const;
    void begin();
    void start_relay();
    void start_relay_on_demand();
    void hear_waiter();
    void tell_waiter(const std::string& failure) const;
    bool is_bare() const;
    void refresh();
    void settle();
    void watch_firewall(bool has_interfaces);
    void review_firewall();
    void route(const std::vector<protocol::Link>& links);

    const SupervisorContext context_;
    const HeldNamespaces& namespaces_;
    NetworkRelayPlan relay_plan_;
    Channel waiter_;
    EventLoop loop_;  // Its own, so that one failure stops all of it.
    std::optional<MonitorLink> monitor_, relay_link_;
    std::optional<Process> relay_;
    std::optional<RouterProcess> router_;
    Fd udp_table_;
    std::optional<NamespaceWiring> wiring_;  // None on the host's network.
    std::optional<net::QuickSurvey> quick_survey_;
    AsyncChannel orders_;
    Timer firewall_poll_{loop_, [this] { review_firewall(); }};
    Timer relay_retry_{loop_, [this] { relay_watch_.set_events(EPOLLIN); }};
    EventLoop::Watch loop_watch_, waiter_watch_, changes_watch_, relay_watch_, router_watch_;
    std::optional<EventLoop::Watch> nftables_watch_;

    protocol::NetworkState sent_;
    bool configuring_ = false, stale_ = false, awaited_ = false, polls_firewall_ = false,
         has_refreshed_ = false;
    int syncs_ = 0;
    std::string host_failure_, guest_failure_;
    NetworkWarnings warnings_;
};

// The waiter's side.
void sync_network(Channel& supervisor, Timeout timeout);

}  // namespace runcell::executor::vm
