#include "cli/command.h"
#include "doctor/diagnosis.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"json", "", "", "print the findings as JSON"}};

int doctor(const Invocation& call) {
    const std::vector<doctor::Finding> findings = doctor::diagnose(call.settings);
    const bool usable = doctor::is_usable(findings);
    Json listed = Json::array();
    for (const doctor::Finding& finding : findings) {
        const char* verdict = finding.works ? "ok" : finding.needed ? "FAIL" : "warn";
        const std::string detail = printable(finding.detail);
        listed.push_back(
            Json::object({{"subject", finding.subject}, {"verdict", verdict}, {"detail", detail}}));
        if (!call.arguments.on("json")) print(format("{:<5} {:<10} {}\n", verdict, finding.subject, detail));
    }
    if (call.arguments.on("json")) print(Json::object({{"usable", usable}, {"findings", listed}}).pretty());
    return usable ? 0 : 1;
}

}  // namespace

constexpr Command doctor_command{
    "doctor", "", "say what this host can do, and the cure for what it cannot", doctor, flags, 0, 0};

}  // namespace runcell::cli
