#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

int resume(const Invocation& call) {
    runtime::Container(call.settings, call.id()).resume();
    return 0;
}

}  // namespace

constexpr Command resume_command{"resume", "ID", "thaw a paused container", resume};

}  // namespace runcell::cli
