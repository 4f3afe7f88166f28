#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"force", "f", "", "kill it if it is running, and succeed if it does not exist"}};

int remove(const Invocation& call) {
    const bool force = call.arguments.on("force");
    try {
        runtime::Container(call.settings, call.id()).destroy(force);
    } catch (const runtime::NoSuchContainer&) {
        runtime::remove_debris(call.settings, call.id());
        if (!force) throw;
    }
    return 0;
}

}  // namespace

constexpr Command delete_command{"delete", "ID", "remove a stopped container", remove, flags};

}  // namespace runcell::cli
