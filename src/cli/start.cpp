#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

int start(const Invocation& call) {
    runtime::Container(call.settings, call.id()).start();
    return 0;
}

}  // namespace

constexpr Command start_command{"start", "ID", "run the command of a created container", start};

}  // namespace runcell::cli
