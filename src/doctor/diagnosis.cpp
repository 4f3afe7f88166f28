#include "doctor/diagnosis.h"

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/kernel.h"
#include "base/path.h"
#include "base/process.h"
#include "container/cgroup/layout.h"
#include "container/user_namespace.h"
#include "executor/network/uplink.h"
#include "vmm/kvm/support.h"
#include "vmm/qemu/machine.h"

namespace runcell::doctor {
namespace {

using executor::vm::Accelerator;

Finding examine(std::string subject, bool needed, const std::function<std::string()>& probe) try {
    return {subject, needed, true, probe()};
} catch (const std::exception& error) {
    return {std::move(subject), needed, false, error.what()};
}

std::string probe_kernel() {
    if (!kernel_is_at_least("5.12")) fail("Linux {} is too old: use 5.12 or later", kernel_release());
    return "Linux " + kernel_release();
}

std::string probe_namespaces() try {
    const std::uint64_t users = ::geteuid() == 0 ? 0 : CLONE_NEWUSER;
    spawn({users | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET}, Channel(), [] { return 0; }).reap();
    return container::is_rootless() ? "rootless, in user namespaces" : "can be made";
} catch (const SystemError& error) {
    fail("cannot be made ({}): run as root, or allow unprivileged user namespaces",
         describe_errno(error.code()));
}

std::string probe_cgroups() {
    const cgroup::Folders folders = cgroup::find_folders("probe");
    if (folders.all.empty()) fail("none are mounted: mount cgroup2 at {}", cgroup::mount_root);
    const std::string parent = parent_path(folders.all.front().path);
    if (::access(parent.c_str(), W_OK) < 0) {
        fail(
            "{} is not writable, so limits, pause and ps will not work: run as root, or use --systemd-cgroup",
            parent);
    }
    return folders.pure_v2() ? "version 2" : "version 1";
}

std::string probe_folder(const std::string& path, std::string_view flag) {
    if (::access(existing_start(path).c_str(), W_OK) < 0)
        fail("{} is not writable: choose another folder with {}", path, flag);
    return path;
}

}  // namespace

std::vector<Finding> diagnose(const Settings& settings) {
    const bool vm = settings.executor == ExecutorKind::vm;
    const std::optional<Accelerator> chosen = settings.vm.accelerator;
    const Finding kvm = examine("kvm", vm && chosen == Accelerator::kvm, [] {
        vmm::kvm::open_kvm();
        return "hardware virtualization works";
    });
    const bool emulates = chosen ? chosen == Accelerator::software : !kvm.works;
    return {examine("kernel", true, probe_kernel),
            examine("namespaces", true, probe_namespaces),
            examine("cgroups", !settings.rootless.value_or(container::is_rootless()), probe_cgroups),
            examine("state", true, [&] { return probe_folder(settings.root, "--root"); }),
            examine("cache", false, [&] { return probe_folder(settings.vm.cache, "--cache"); }),
            examine("records", settings.records_every_run,
                    [&] { return probe_folder(settings.records, "--records"); }),
            examine("firmware", vm,
                    [&] {
                        executor::vm::check_firmware(settings.vm);
                        return settings.vm.kernel;
                    }),
            kvm,
            examine("software", vm && emulates, vmm::qemu::find_qemu),
            examine("uplink", false, executor::find_slirp)};
}

}  // namespace runcell::doctor
