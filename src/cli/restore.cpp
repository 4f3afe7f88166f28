#include "cli/criu_flags.h"
#include "cli/launch_flags.h"

namespace runcell::cli {
namespace {

using executor::MemoryMode;

constexpr Flag flags[] = {image_path_flag,
                          bundle_flag,
                          {"memory", "", "file|uffd|uffd-2m", "how memory is brought back (default: file)"},
                          console_socket_flag,
                          detach_flag,
                          pid_file_flag,
                          timeout_flag,
                          no_subreaper_flag,
                          no_pivot_flag,
                          work_path_flag,
                          tcp_established_flag,
                          ext_unix_sk_flag,
                          shell_job_flag,
                          file_locks_flag,
                          manage_cgroups_flag,
                          empty_ns_flag,
                          auto_dedup_flag,
                          {"lazy-pages", "", "", "refused: see --memory"},
                          {"lsm-profile", "", "PROFILE", "refused: the profile is the config's"},
                          {"lsm-mount-context", "", "CONTEXT", "refused, as --lsm-profile"}};

int restore(const Invocation& call) {
    constexpr Named<MemoryMode> modes[] = {
        {"file", MemoryMode::file}, {"uffd", MemoryMode::faults}, {"uffd-2m", MemoryMode::huge_faults}};
    const Json mode = call.arguments.choice("memory", names_of(modes));
    runtime::CreateOptions options = prepare_to_create(call, call.arguments.on("detach"));
    if (options.handover.preserved_descriptors > 0) fail("a clone cannot be given systemd's sockets");
    options.restoration = {read_criu_flags(call.arguments), Field(mode).one_of(modes, "mode")};
    return runtime::run_container(call.settings, options, false);
}

}  // namespace

constexpr Command restore_command{"restore", "ID", "run a clone of a checkpoint, wait for it, and delete it",
                                  restore, flags};

}  // namespace runcell::cli
