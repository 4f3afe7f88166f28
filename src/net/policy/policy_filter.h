// Holds a workload's IP packets to a policy. It is the workload's only name server, whichever address is
// asked, and so it knows which addresses an allowed name stands for.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "base/event_loop.h"
#include "net/policy/lookup.h"

namespace runcell::net {

struct PolicyFilterPlan {
    const Policy& policy;
    Channel lookups;  // To serve_lookups.
    Fd refusals;      // It gets a line for each, up to a limit: a protocol or "name", a space, and the
                      // destination.
};

class PolicyFilter {
public:
    static constexpr std::size_t refusal_limit = 256;
    static constexpr std::string_view host_name = "host.internal";

    using Reply = std::function<void(const std::string&)>;

    // `host_alias` is the address at which the workload reaches the host's 127.0.0.1, if it has one.
    PolicyFilter(EventLoop& loop, PolicyFilterPlan plan, std::optional<Address> host_alias);

    EventLoop& loop() const { return loop_; }

    // Whether a packet from the workload may go on. If not, `reply` may get one for it, now or later.
    bool lets_out(std::string_view bytes, const Reply& reply);
    void sees_coming_in(std::string_view bytes);  // Its sender may be answered.

    void resolve(std::string_view query, const Reply& reply);

private:
    using Flow = std::tuple<std::uint8_t, Address, std::uint16_t, std::uint16_t>;

    struct Pending {
        Question question;
        Reply reply;
    };

    void learn(const std::string& name, const std::vector<Address>& addresses);
    void hear_lookup();
    bool stands_for(const Rule& rule, const Address& address) const;
    bool is_denied(const Address& address, std::uint16_t port) const;
    bool is_allowed(const Address& address, std::uint16_t port) const;
    void note_refusal(std::string_view protocol, const std::string& destination);

    EventLoop& loop_;
    PolicyFilterPlan plan_;
    const std::optional<Address> host_alias_;
    EventLoop::Watch lookup_watch_;
    std::deque<Pending> pending_;
    std::set<std::pair<Address, const Rule*>> named_;  // What the rules' names have resolved to.
    std::set<Flow> callers_, earlier_callers_;
    std::set<std::string> refused_;
};

// Whether a policy lets anything reach the host's own 127.0.0.1.
bool opens_host_loopback(const Policy& policy);

}  // namespace runcell::net
