#include "executor/network/policing.h"

#include "base/background.h"
#include "base/file.h"
#include "net/policy/localhost.h"

namespace runcell::executor {
namespace {

constexpr const char* policy_file = "policy.json";
constexpr const char* refusals_file = "refused";

}  // namespace

net::PolicyFilterPlan prepare_policy_filter(const Subject& subject, const Creation& creation,
                                            bool host_network) {
    within("the network policy", [&] { net::check_loopback_rules(*creation.policy, host_network); });
    replace_file(policy_file, creation.policy->to_json().dump(), subject.folder);
    Child resolver = spawn({}, [](Channel& policy_filter) {
        go_into_background("runcell-names", {policy_filter.socket().get()});
        net::serve_lookups(policy_filter);
        return 0;
    });
    creation.on_helper(resolver.process);
    return {*creation.policy, std::move(resolver.channel),
            open_file(refusals_file, O_WRONLY | O_CREAT | O_APPEND, 0600, subject.folder.get())};
}

Json policy_in_force(const Fd& state_folder) {
    return Json::parse(read_if_exists(policy_file, state_folder.get()).value_or("null"));
}

Json read_refusals(const Fd& state_folder) {
    Json refusals = Json::array();
    if (!exists(refusals_file, state_folder.get())) return refusals;
    for (const std::string& line : split(read_file(refusals_file, state_folder.get()), '\n')) {
        const std::size_t space = line.find(' ');
        refusals.push_back(Json::object({{"kind", printable(line.substr(0, space))},
                                         {"destination", printable(line.substr(space + 1))}}));
    }
    return refusals;
}

}  // namespace runcell::executor
