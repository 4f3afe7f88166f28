#include "cli/command.h"
#include "cli/launch_flags.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {bundle_flag,         console_socket_flag,
                          detach_flag,         {"keep", "", "", "do not delete the container when it stops"},
                          pid_file_flag,       pidfd_socket_flag,
                          no_subreaper_flag,   no_pivot_flag,
                          no_new_keyring_flag, preserve_fds_flag,
                          timeout_flag};

int run(const Invocation& call) {
    const runtime::CreateOptions options = prepare_to_create(call, call.arguments.on("detach"));
    return runtime::run_container(call.settings, options, call.arguments.on("keep"));
}

}  // namespace

constexpr Command run_command{"run", "ID", "create and start a container, wait for it, and delete it", run,
                              flags};

}  // namespace runcell::cli
