#include "cli/command.h"
#include "doctor/diagnosis.h"

namespace runcell::cli {
namespace {

int doctor(const Invocation& call) {
    bool usable = true;
    for (const doctor::Finding& finding : doctor::diagnose(call.settings)) {
        const char* verdict = finding.works ? "ok" : finding.needed ? "FAIL" : "warn";
        print(format("{:<5} {:<10} {}\n", verdict, finding.subject, printable(finding.detail)));
        usable = usable && (finding.works || !finding.needed);
    }
    return usable ? 0 : 1;
}

}  // namespace

constexpr Command doctor_command{
    "doctor", "", "say what this host can do, and the cure for what it cannot", doctor, {}, 0, 0};

}  // namespace runcell::cli
