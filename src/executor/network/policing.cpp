#include "executor/network/policing.h"

#include "base/file.h"
#include "net/policy/localhost.h"
#include "protocol/proxy.h"

namespace runcell::executor {
namespace {

constexpr const char* policy_file = "policy.json";
constexpr const char *refusals_file = "refused", *reached_file = "reached";

Json read_destinations(const char* file, const Fd& state_folder) {
    Json destinations = Json::array();
    std::set<std::string> seen;  // Several processes write it.
    for (const std::string& line : split(read_if_exists(file, state_folder.get()).value_or(""), '\n')) {
        const std::size_t space = line.find(' ');
        if (!seen.insert(line).second) continue;
        destinations.push_back(Json::object({{"kind", printable(line.substr(0, space))},
                                             {"destination", printable(line.substr(space + 1))}}));
    }
    return destinations;
}

}  // namespace

net::PolicyFilterPlan prepare_policy_filter(const Subject& subject, const Creation& creation,
                                            bool host_network) {
    within("the network policy", [&] { net::check_loopback_rules(*creation.policy, host_network); });
    replace_file(policy_file, creation.policy->to_json().dump(), subject.folder);
    Child resolver = net::spawn_lookups();
    creation.on_helper(resolver.process);
    const auto open_log = [&](const char* name) {
        return open_file(name, O_WRONLY | O_CREAT | O_APPEND, 0600, subject.folder.get());
    };
    net::PolicyFilterPlan plan{*creation.policy, std::move(resolver.channel), open_log(refusals_file),
                               open_log(reached_file)};
    if (plan.policy.proxied.empty()) return plan;
    plan.proxy = Channel(duplicate(creation.secret_proxy.get()));
    plan.proxy.send(protocol::ProxyLogs{}, {plan.refusals.get(), plan.reached.get()});
    return plan;
}

Json policy_in_force(const Fd& state_folder) {
    return Json::parse(read_if_exists(policy_file, state_folder.get()).value_or("null"));
}

Json read_refusals(const Fd& state_folder) {
    return read_destinations(refusals_file, state_folder);
}

Json read_reached(const Fd& state_folder) {
    return read_destinations(reached_file, state_folder);
}

}  // namespace runcell::executor
