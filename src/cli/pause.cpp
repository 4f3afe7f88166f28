#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

int pause(const Invocation& call) {
    runtime::Container(call.settings, call.id()).pause();
    return 0;
}

}  // namespace

constexpr Command pause_command{"pause", "ID", "freeze every process of a container", pause};

}  // namespace runcell::cli
