#include "net/policy/policy_filter.h"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "protocol/network.h"

namespace runcell::net {
namespace {

using Outcome = Question::Outcome;

constexpr std::size_t pending_limit = 64, named_limit = 1 << 16, caller_limit = 1 << 15;
constexpr Address host_loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};
// slirp4netns takes this for the host's ::1, which a rule for private addresses must not open.
constexpr Address v6_gateway{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2};

bool opens_reserved(const Rule& rule, const Address& address) {
    return rule.matches(address) && is_reserved(*rule.range);
}

}  // namespace

bool opens_host_loopback(const Policy& policy) {
    return std::ranges::any_of(policy.allow,
                               [](const Rule& rule) { return opens_reserved(rule, host_loopback); });
}

PolicyFilter::PolicyFilter(EventLoop& loop, PolicyFilterPlan plan, std::optional<Address> host_alias)
    : loop_(loop), plan_(std::move(plan)), host_alias_(host_alias) {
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

bool PolicyFilter::stands_for(const Rule& rule, const Address& address) const {
    return rule.matches(address) || named_.contains({address, &rule});
}

bool PolicyFilter::is_denied(const Address& address, std::uint16_t port) const {
    return std::ranges::any_of(
        plan_.policy.deny, [&](const Rule& rule) { return rule.covers(port) && stands_for(rule, address); });
}

bool PolicyFilter::is_allowed(const Address& address, std::uint16_t port) const {
    const bool reserved = is_reserved({address, 128});
    return std::ranges::any_of(plan_.policy.allow, [&](const Rule& rule) {
        return rule.covers(port) && (reserved ? opens_reserved(rule, address) : stands_for(rule, address));
    });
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

    const Address& address = packet->destination == host_alias_ ? host_loopback : packet->destination;
    const Flow flow{packet->protocol, address, port, packet->source_port};
    const bool answers_caller =
        !packet->opens_connection() && (callers_.contains(flow) || earlier_callers_.contains(flow));
    const bool is_closed = is_denied(address, port) || (host_alias_ && address == v6_gateway);
    if (!is_closed && (answers_caller || is_allowed(address, port))) return true;

    const std::string host = to_string(address);
    if (packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_UDP) {
        note_refusal("icmp", host);
        return false;
    }
    note_refusal(packet->protocol == IPPROTO_TCP ? "tcp" : "udp",
                 format("{}:{}", is_v4(address) ? host : '[' + host + ']', port));
    if (packet->opens_connection()) reply(packet->reset());
    return false;
}

void PolicyFilter::sees_coming_in(std::string_view bytes) {
    const std::optional<Packet> packet =
        host_alias_ ? std::nullopt : Packet::parse(bytes);  // Behind an alias, nobody can call.
    if (!packet) return;
    if (callers_.size() == caller_limit) earlier_callers_ = std::exchange(callers_, {});
    callers_.emplace(packet->protocol, packet->source, packet->source_port, packet->destination_port);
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
        std::ranges::any_of(plan_.policy.allow, [&](const Rule& rule) { return rule.matches(name); });
    const bool denied = std::ranges::any_of(
        plan_.policy.deny, [&](const Rule& rule) { return rule.port == 0 && rule.matches(name); });
    if (!allowed || denied || !is_host_name(name)) {
        note_refusal("name", printable(name));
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
    asked.reply(asked.question.answer(result.outcome, result.addresses));
}

void PolicyFilter::note_refusal(std::string_view protocol, const std::string& destination) {
    const std::string line = format("{} {}\n", protocol, destination);
    if (refused_.size() == refusal_limit || !refused_.insert(line).second) return;
    [[maybe_unused]] const ssize_t written =
        ::write(plan_.refusals.get(), line.data(), line.size());  // It is refused either way.
}

}  // namespace runcell::net
