#include "runtime/preflight.h"

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

namespace runcell::runtime {

void check_process(const oci::Process& process) {
    if (!process.selinux_label.empty()) fail("process.selinuxLabel: is not supported");
    if (process.capabilities.unknown.empty()) return;
    log::warning("process.capabilities: ignoring unknown capabilities: " +
                 join(process.capabilities.unknown, ", "));
}

void check_spec(oci::Spec& spec) {
    check_process(spec.process);
    if (!spec.mount_label.empty()) fail("linux.mountLabel: is not supported");
    within("root.path", [&] {
        open_file(spec.root, O_PATH | O_DIRECTORY);
        spec.root = real_path(spec.root);
    });
    if (::geteuid() != 0 && !spec.namespaces.has(CLONE_NEWUSER)) {
        fail(
            "linux.namespaces: a rootless container requires a user namespace; see `runcell spec "
            "--rootless`");
    }
}

container::SeccompFilter seccomp_filter_for(const oci::Spec& spec, const Settings& settings) {
    return spec.seccomp ? container::compile_seccomp_cached(*spec.seccomp, settings.vm.cache)
                        : container::SeccompFilter{};
}

}  // namespace runcell::runtime
