#include "base/signals.h"
#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"all", "a", "", "signal every process of the container"}};

int kill(const Invocation& call) {
    const std::vector<std::string>& operands = call.arguments.operands();
    const int signal = parse_signal(operands.size() > 1 ? operands[1] : "TERM");
    runtime::Container(call.settings, call.id()).kill(signal, call.arguments.on("all"));
    return 0;
}

}  // namespace

constexpr Command kill_command{
    "kill", "ID [SIGNAL]", "signal a container, by default with SIGTERM", kill, flags, 1, 2};

}  // namespace runcell::cli
