#include "cli/command.h"
#include "cli/launch_flags.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {bundle_flag,   console_socket_flag, pid_file_flag,    pidfd_socket_flag,
                          no_pivot_flag, no_new_keyring_flag, preserve_fds_flag};

int create(const Invocation& call) {
    runtime::create_container(call.settings, prepare_to_create(call, true));
    return 0;
}

}  // namespace

constexpr Command create_command{"create", "ID", "set a container up, ready to start", create, flags};

}  // namespace runcell::cli
