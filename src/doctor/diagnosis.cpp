#include "doctor/diagnosis.h"

#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/file.h"
#include "base/kernel.h"
#include "base/path.h"
#include "base/process.h"
#include "container/cgroup/layout.h"
#include "container/selinux.h"
#include "container/user_namespace.h"
#include "doctor/engines.h"
#include "doctor/trial.h"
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

bool apparmor_restricts_users() {
    constexpr const char* setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    return trim(read_if_exists(setting).value_or("")) == "1";
}

// AppArmor may let a user namespace be made, and then deny its capabilities.
std::string probe_namespaces() try {
    const std::uint64_t users = ::geteuid() == 0 ? 0 : CLONE_NEWUSER;
    const int code = spawn({users | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET}, Channel(), [] {
                         return ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0 ? errno : 0;
                     }).reap();
    if (code != 0) throw SystemError(code, "mount");
    return container::is_rootless() ? "rootless, in user namespaces" : "can be made";
} catch (const SystemError& error) {
    fail("cannot be used ({}): run as root, or {}", describe_errno(error.code()),
         apparmor_restricts_users()
             ? "install contrib/apparmor/runcell in /etc/apparmor.d and load it with apparmor_parser -r"
             : "allow unprivileged user namespaces");
}

std::string probe_security_modules() {
    if (container::selinux::is_enabled()) return "SELinux: an engine must give a VM the type container_kvm_t";
    return exists("/proc/self/attr/apparmor") && exists("/sys/module/apparmor")
               ? "AppArmor"
               : "neither SELinux nor AppArmor";
}

// Linux 6.0 to 6.12.1 moves a thread of its own between cgroups each time.
std::string probe_kvm_speed() {
    using namespace std::chrono;
    const Fd kvm = vmm::kvm::open_kvm();
    auto quickest = milliseconds::max();
    for (int round = 0; round < 3; ++round) {
        std::this_thread::sleep_for(100ms);  // Moves in quick succession share their wait.
        const auto began = steady_clock::now();
        const Fd vm(check(::ioctl(kvm.get(), KVM_CREATE_VM, 0), "create a VM"));
        quickest = std::min(quickest, duration_cast<milliseconds>(steady_clock::now() - began));
    }
    if (quickest > 5ms && !kernel_is_at_least("6.12.2")) {
        fail(
            "making a VM takes {} ms: use Linux 6.12.2 or later, mount cgroup2 with favordynmods, or boot "
            "with kvm.nx_huge_pages=never",
            quickest.count());
    }
    return format("making a VM takes {} ms", quickest.count());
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

std::vector<Finding> examine_host(const Settings& settings) {
    const bool vm = settings.executor == ExecutorKind::vm;
    const std::optional<Accelerator> chosen = settings.vm.accelerator;
    const Finding kvm = examine("kvm", vm && chosen == Accelerator::kvm, [] {
        vmm::kvm::open_kvm();
        return "hardware virtualization works";
    });
    const bool emulates = chosen ? chosen == Accelerator::software : !kvm.works;
    std::vector<Finding> findings{
        examine("kernel", true, probe_kernel), examine("namespaces", true, probe_namespaces),
        examine("security", false, probe_security_modules),
        examine("cgroups", !settings.rootless.value_or(container::is_rootless()), probe_cgroups),
        // `try` keeps its state with its records if it must.
        examine("state", !container::is_rootless() || settings.root != default_state_root,
                [&] { return probe_folder(settings.root, "--root"); }),
        examine("cache", false, [&] { return probe_folder(settings.vm.cache, "--cache"); }),
        examine("records", settings.records_every_run,
                [&] { return probe_folder(settings.records, "--records"); }),
        examine("firmware", vm,
                [&] {
                    executor::vm::check_firmware(settings.vm);
                    return settings.vm.kernel;
                }),
        kvm, examine("software", vm && emulates, vmm::qemu::find_qemu),
        examine("uplink", false, executor::find_slirp)};
    if (kvm.works) findings.push_back(examine("kvm-speed", false, probe_kvm_speed));
    return findings;
}

std::vector<Finding> try_containers(const Settings& settings) {
    const bool is_root = !settings.rootless.value_or(container::is_rootless());
    std::optional<TrialContainer> trial;
    std::vector<Finding> findings{examine("container", true, [&] {
        trial.emplace(settings).start();
        return "one was created and started";
    })};
    if (!findings.back().works) return findings;
    findings.push_back(examine("pause", is_root, [&] {
        trial->pause_and_resume();
        return "it was paused and resumed";
    }));
    if (settings.executor != ExecutorKind::vm) return findings;
    for (const bool with_firewall : {false, true}) {
        findings.push_back(examine(with_firewall ? "firewall" : "network", is_root && !with_firewall, [&] {
            trial.emplace(settings).add_interface(with_firewall);
            trial->start();
            return with_firewall ? "a namespace with rules was wired"
                                 : "a namespace with an interface was wired";
        }));
    }
    return findings;
}

}  // namespace

bool is_usable(const std::vector<Finding>& findings) {
    return std::ranges::all_of(findings,
                               [](const Finding& finding) { return finding.works || !finding.needed; });
}

std::vector<Finding> diagnose(const Settings& settings) {
    std::vector<Finding> findings = examine_host(settings);
    if (is_usable(findings)) std::ranges::move(try_containers(settings), std::back_inserter(findings));
    if (find_program("dockerd")) findings.push_back(examine("docker", false, probe_docker));
    if (find_program("podman")) findings.push_back(examine("podman", false, probe_podman));
    if (find_program("containerd")) findings.push_back(examine("containerd", false, probe_containerd));
    return findings;
}

}  // namespace runcell::doctor
