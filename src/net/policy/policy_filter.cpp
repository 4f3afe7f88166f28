#include "net/policy/policy_filter.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>

#include "base/text.h"
#include "net/policy/localhost.h"
#include "protocol/network.h"

namespace runcell::net {
namespace {

using Outcome = Question::Outcome;

constexpr std::size_t pending_limit = 64, named_limit = 1 << 16, caller_limit = 1 << 15;
constexpr std::uint16_t quic_port = 443;
constexpr Address host_loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};
// slirp4netns takes this for the host's ::1, which a rule for private addresses must not open.
constexpr Address v6_gateway{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2};

bool opens_reserved(const Rule& rule, const Address& address) {
    return rule.matches(address) && is_reserved(*rule.range);
}

std::string_view kind_of(std::uint8_t protocol) {
    return protocol == IPPROTO_TCP ? "tcp" : protocol == IPPROTO_UDP ? "udp" : "icmp";
}

std::string with_port(const std::string& host, std::uint16_t port) {
    if (port == 0) return host;
    return host.find(':') == std::string::npos ? format("{}:{}", host, port) : format("[{}]:{}", host, port);
}

}  // namespace

std::vector<int> PolicyFilterPlan::descriptors() const {
    std::vector<int> all{lookups.socket().get(), refusals.get(), reached.get()};
    if (proxy.socket()) all.push_back(proxy.socket().get());
    return all;
}

bool opens_host_loopback(const Policy& policy) {
    return std::ranges::any_of(policy.allow,
                               [](const Rule& rule) { return opens_reserved(rule, host_loopback); });
}

PolicyFilter::PolicyFilter(EventLoop& loop, PolicyFilterPlan plan, std::optional<Address> host_alias)
    : loop_(loop),
      plan_(std::move(plan)),
      host_alias_(host_alias),
      refused_(std::move(plan_.refusals)),
      reached_(std::move(plan_.reached)),
      proxy_routes_(plan_.policy) {
    // The workload will never ask for a denied name, but may know its addresses.
    for (const Rule& rule : plan_.policy.deny) {
        if (!rule.name || !is_host_name(*rule.name)) continue;
        for (const bool v6 : {false, true}) {
            plan_.lookups.send(Lookup{*rule.name, v6});
            const auto result = plan_.lookups.receive<LookupResult>();
            if (result.outcome == Outcome::failed)
                fail("{} cannot be denied, since looking it up failed", *rule.name);
            for (const Address& address : result.addresses) named_.emplace(address, &rule);
        }
    }
    lookup_watch_ = loop.watch(plan_.lookups.socket(), EPOLLIN, [this](std::uint32_t) { hear_lookup(); });
}

Fd PolicyFilter::dial_relayed(std::uint16_t port) {
    return net::dial_relayed(plan_.policy, port, plan_.proxy, reached_);
}

bool PolicyFilter::stands_for(const Rule& rule, const Address& address) const {
    return rule.matches(address) || named_.contains({address, &rule});
}

bool PolicyFilter::is_denied(const Address& address, std::uint16_t port) const {
    return std::ranges::any_of(
        plan_.policy.deny, [&](const Rule& rule) { return rule.covers(port) && stands_for(rule, address); });
}

PolicyFilter::Leave PolicyFilter::leave_for(const Address& address, std::uint16_t port) const {
    const bool reserved = is_reserved({address, 128});
    Leave leave = Leave::none;
    for (const Rule& rule : plan_.policy.allow) {
        if (!rule.covers(port)) continue;
        if (reserved ? opens_reserved(rule, address) : rule.matches(address)) return Leave::by_address;
        if (!reserved && named_.contains({address, &rule})) leave = Leave::by_name;
    }
    return leave;
}

bool PolicyFilter::allows_site(const std::string& name, std::uint16_t port) const {
    const auto names_it = [&](const Rule& rule) { return rule.covers(port) && rule.matches(name); };
    return is_host_name(name) && std::ranges::any_of(plan_.policy.allow, names_it) &&
           std::ranges::none_of(plan_.policy.deny, names_it);
}

bool PolicyFilter::passes_site_check(const Packet& segment, const Address& address, const Reply& reply) {
    const std::uint16_t port = segment.destination_port;
    const SiteCheck::Verdict verdict = site_check_.sees_going_out(segment, [&](const std::string& site) {
        const bool is_allowed = allows_site(site, port);
        (is_allowed ? reached_ : refused_)
            .note(is_allowed ? "tcp" : "site", with_port(site.empty() ? to_string(address) : site, port));
        return is_allowed;
    });
    if (verdict == SiteCheck::Verdict::refuse && !segment.has_flag(TH_RST)) reply(segment.reset());
    return verdict == SiteCheck::Verdict::pass;
}

Address PolicyFilter::meant_by(const Address& address) const {
    return address == host_alias_ ? host_loopback : address;
}

void PolicyFilter::note_reached(std::uint8_t protocol, const Address& address, std::uint16_t port) {
    const Flow flow{protocol, address, port, 0};
    if (std::exchange(last_noted_, flow) == flow && protocol != IPPROTO_TCP) return;
    const auto named = names_.find(address);
    reached_.note(kind_of(protocol),
                  with_port(named != names_.end() ? named->second : to_string(address), port));
}

bool PolicyFilter::lets_out(std::string_view bytes, const Reply& reply) {
    const std::optional<Packet> packet = Packet::parse(bytes);
    if (!packet) return false;
    const std::uint16_t port = packet->destination_port;
    if (packet->protocol == IPPROTO_UDP && port == protocol::dns_port) {
        Packet asker = *packet;
        asker.transport = {};
        resolve(packet->transport.substr(8),
                [asker, reply](const std::string& answer) { reply(asker.answer(answer)); });
        return false;
    }
    if (packet->finds_neighbours() && is_reserved({packet->destination, 128})) return true;

    const Address& address = meant_by(packet->destination);
    const Flow flow{packet->protocol, address, port, packet->source_port};
    const bool answers_caller =
        !packet->opens_connection() && (callers_.contains(flow) || earlier_callers_.contains(flow));
    const bool is_closed = is_denied(address, port) || (host_alias_ && address == v6_gateway);
    if (!is_closed && answers_caller) return true;
    const Leave leave = is_closed ? Leave::none : leave_for(address, port);
    if (leave != Leave::none && packet->protocol == IPPROTO_TCP)
        return leave == Leave::by_address || passes_site_check(*packet, address, reply);
    // QUIC's name is encrypted. Its clients fall back on TCP.
    if (leave == Leave::by_address || (leave == Leave::by_name && port != quic_port)) {
        note_reached(packet->protocol, address, port);
        return true;
    }
    refused_.note(kind_of(packet->protocol), with_port(to_string(address), port));
    if (packet->opens_connection()) reply(packet->reset());
    return false;
}

void PolicyFilter::sees_coming_in(std::string_view bytes) {
    const std::optional<Packet> packet = Packet::parse(bytes);
    if (!packet) return;
    const Address& address = meant_by(packet->source);
    const Leave leave = leave_for(address, packet->source_port);
    const Flow flow{packet->protocol, packet->source, packet->source_port, packet->destination_port};
    if (packet->protocol == IPPROTO_TCP && packet->has_flag(TH_SYN) && packet->has_flag(TH_ACK)) {
        if (leave == Leave::by_name) site_check_.sees_acceptance(*packet);
        for (std::set<Flow>* callers : {&callers_, &earlier_callers_}) callers->erase(flow);
        note_reached(IPPROTO_TCP, address, packet->source_port);
    } else if (packet->protocol == IPPROTO_TCP && leave == Leave::by_name) {
        site_check_.sees_coming_in(*packet);
    }
    // Behind an alias, nobody can call. A server that a name allows is no caller, or it would escape its
    // check.
    const bool is_known = callers_.contains(flow) || earlier_callers_.contains(flow);
    const bool is_server =
        packet->protocol == IPPROTO_TCP && leave == Leave::by_name && !packet->opens_connection();
    if (host_alias_ || (is_server && !is_known)) return;
    if (callers_.size() == caller_limit) earlier_callers_ = std::exchange(callers_, {});
    callers_.insert(flow);
}

void PolicyFilter::resolve(std::string_view query, const Reply& reply) {
    const std::optional<Question> question = Question::parse(query);
    if (!question) return;
    const std::string& name = question->name;
    if (name == host_name && host_alias_ && opens_host_loopback(plan_.policy))
        return reply(question->answer(Outcome::found, question->type == Question::v4
                                                          ? std::vector{*host_alias_}
                                                          : std::vector<Address>()));

    const bool allowed =
        proxy_routes_.alias_of(name) ||
        std::ranges::any_of(plan_.policy.allow, [&](const Rule& rule) { return rule.matches(name); });
    const bool denied = std::ranges::any_of(
        plan_.policy.deny, [&](const Rule& rule) { return rule.port == 0 && rule.matches(name); });
    if (!allowed || denied || !is_host_name(name)) {
        refused_.note("name", name);
        return reply(question->answer(Outcome::no_such_name));
    }
    if (question->type != Question::v4 && question->type != Question::v6)
        return reply(question->answer(Outcome::found));
    if (pending_.size() == pending_limit || named_.size() >= named_limit)
        return reply(question->answer(Outcome::failed));
    plan_.lookups.send(Lookup{name, question->type == Question::v6});
    pending_.push_back({*question, reply});
}

void PolicyFilter::learn(const std::string& name, const std::vector<Address>& addresses) {
    for (const Address& address : addresses) {
        if (names_.size() < named_limit) names_[address] = name;
    }
    for (const std::vector<Rule>* rules : {&plan_.policy.allow, &plan_.policy.deny}) {
        for (const Rule& rule : *rules) {
            if (rule.range || !rule.matches(name)) continue;
            for (const Address& address : addresses) named_.emplace(address, &rule);
        }
    }
}

void PolicyFilter::hear_lookup() {
    auto result = plan_.lookups.receive<LookupResult>();
    const Pending asked = std::move(pending_.at(0));
    pending_.pop_front();
    learn(asked.question.name, result.addresses);
    if (host_alias_) std::ranges::replace(result.addresses, host_loopback, *host_alias_);
    if (const std::optional<Address> alias = proxy_routes_.alias_of(asked.question.name)) {
        const bool is_v4_question = asked.question.type == Question::v4;
        if (is_v4_question && !result.addresses.empty())
            proxy_routes_.learn(*alias, result.addresses.front());
        result.addresses.assign(is_v4_question && result.outcome == Outcome::found ? 1 : 0, *alias);
    }
    asked.reply(asked.question.answer(result.outcome, result.addresses));
}

}  // namespace runcell::net
