#include "cli/criu_flags.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {image_path_flag,
                          {"leave-running", "", "", "let the container go on, instead of deleting it"},
                          work_path_flag,
                          tcp_established_flag,
                          ext_unix_sk_flag,
                          shell_job_flag,
                          file_locks_flag,
                          {"tcp-skip-in-flight", "", "", "allow half-made connections, which is always done"},
                          {"link-remap", "", "", "allow deleted files, which is always done"},
                          manage_cgroups_flag,
                          empty_ns_flag,
                          auto_dedup_flag,
                          {"pre-dump", "", "", "refused, as --auto-dedup"},
                          {"parent-path", "", "DIR", "refused, as --auto-dedup"},
                          {"lazy-pages", "", "", "refused: there is no migration"},
                          {"page-server", "", "ADDRESS", "refused, as --lazy-pages"},
                          {"status-fd", "", "N", "refused, as --lazy-pages"}};

int checkpoint(const Invocation& call) {
    const std::string folder = read_criu_flags(call.arguments);
    runtime::Container(call.settings, call.id()).checkpoint(folder, call.arguments.on("leave-running"));
    return 0;
}

}  // namespace

constexpr Command checkpoint_command{"checkpoint", "ID", "save a running container, to be restored or cloned",
                                     checkpoint, flags};

}  // namespace runcell::cli
