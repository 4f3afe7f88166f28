#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

int state(const Invocation& call) {
    print(runtime::Container(call.settings, call.id()).describe().pretty());
    return 0;
}

}  // namespace

constexpr Command state_command{"state", "ID", "show the state of a container", state};

}  // namespace runcell::cli
