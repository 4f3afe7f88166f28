#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"format", "f", "table|json", "json gives an array of the host's pids"}};

int ps(const Invocation& call) {
    const bool json = call.arguments.choice("format", {"table", "json"}) == "json";
    runtime::Container container(call.settings, call.id());
    const std::vector<std::string>& operands = call.arguments.operands();
    print(json ? Json(container.listed_pids()).dump() + '\n'
               : container.process_table({operands.begin() + 1, operands.end()}));
    return 0;
}

}  // namespace

constexpr Command ps_command{"ps", "ID [PS OPTIONS]",  "list the processes of a container", ps, flags,
                             1,    Command::any_number};

}  // namespace runcell::cli
