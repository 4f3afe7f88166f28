#include "cli/launch_flags.h"

#include <cstdlib>

#include "cli/duration.h"
#include "sandbox/sealed_program.h"

namespace runcell::cli {
namespace {

// Sockets from systemd's activation come before the descriptors of --preserve-fds.
void pass_activated_sockets(runtime::CreateOptions& options) {
    const char* pid = std::getenv("LISTEN_PID");
    const char* count = std::getenv("LISTEN_FDS");
    if (pid == nullptr || count == nullptr || parse_number<pid_t>(pid) != ::getpid()) return;
    options.handover.preserved_descriptors += parse_number<std::uint16_t>(count).value_or(0);
    options.environment = {format("LISTEN_FDS={}", count), "LISTEN_PID=1"};
    if (const char* names = std::getenv("LISTEN_FDNAMES"))
        options.environment.push_back(format("LISTEN_FDNAMES={}", names));
}

}  // namespace

runtime::Handover read_handover(const Arguments& arguments, bool detach) {
    return {.detach = detach,
            .console_socket = arguments.path("console-socket"),
            .pid_file = arguments.path("pid-file"),
            .pidfd_socket = arguments.path("pidfd-socket"),
            .preserved_descriptors = arguments.number<std::uint16_t>("preserve-fds").value_or(0)};
}

runtime::CreateOptions prepare_to_create(const Invocation& call, bool detach) {
    if (call.settings.executor == ExecutorKind::host) sandbox::run_from_sealed_program(call.argv);
    const Arguments& arguments = call.arguments;
    runtime::CreateOptions options{
        .id = call.id(),
        .bundle = arguments.value("bundle").empty() ? "." : arguments.value("bundle"),
        .handover = read_handover(arguments, detach),
        .no_pivot = arguments.on("no-pivot"),
        .new_keyring = !arguments.on("no-new-keyring"),
        .timeout = read_duration(arguments, "timeout")};
    pass_activated_sockets(options);
    return options;
}

}  // namespace runcell::cli
