#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

int wait(const Invocation& call) {
    return runtime::Container(call.settings, call.id()).wait();
}

}  // namespace

constexpr Command wait_command{"wait", "ID", "wait for a container to stop, and exit with its status", wait};

}  // namespace runcell::cli
