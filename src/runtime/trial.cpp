#include "runtime/trial.h"

#include <pwd.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"
#include "executor/uplink.h"
#include "runtime/create.h"
#include "runtime/stage/making.h"
#include "runtime/trial_config.h"

namespace runcell::runtime {
namespace {

constexpr const char* system_folders[] = {"bin",    "etc", "lib",  "lib32", "lib64",
                                          "libx32", "opt", "sbin", "usr"};

std::vector<std::string> home_folders() {
    std::vector<std::string> homes = {"/root", "/home"};
    const char* home = std::getenv("HOME");
    const passwd* user = home == nullptr ? ::getpwuid(::geteuid()) : nullptr;
    if (user != nullptr) home = user->pw_dir;
    if (home != nullptr && exists(home) && real_path(home) != "/") homes.push_back(real_path(home));
    return homes;
}

void check_can_be_staged(const std::string& folder, const std::vector<std::string>& homes,
                         const std::vector<std::string>& own) {
    if (!paths_inside(folder, homes).empty() || parent_path(folder) == "/home")
        fail(
            "the current folder, {}, is or holds a home folder, which is never exported: go to a project's "
            "folder",
            folder);
    const auto holds_it = [&](const std::string& outer) { return is_within(folder, outer); };
    if (holds_it("/run") || std::ranges::any_of(own, holds_it))
        fail("the current folder, {}, is in /run or one of runcell's own, which are never exported", folder);
}

// In memory, and seen by no other process, so nothing of it is left however this one ends.
std::string mount_scratch(const std::string& records) {
    open_records(records);
    std::string scratch = records + "/.scratch";
    make_folders(scratch, 0700);
    check(::unshare(CLONE_NEWNS), "make a mount namespace");
    container::change_propagation(open_file("/", O_PATH), MS_SLAVE | MS_REC);
    check(::mount("scratch", scratch.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700,size=25%"), "mount",
          scratch);
    return scratch;
}

// The allow list is what is mounted here: whoever serves the root can reach nothing else.
void assemble_host_system(const std::string& path) {
    make_folders(path, 0755);
    const Fd system = open_folder(path);
    for (const char* name : {"dev", "home", "proc", "root", "run", "sys", "tmp", "var"})
        check(::mkdirat(system.get(), name, 0755), "make", name);
    check(::mkdirat(system.get(), "var/tmp", 01777), "make /var/tmp");
    const fs::Tree host(open_file("/", O_PATH));
    for (const std::string name : system_folders) {
        const auto found = host.find('/' + name);
        if (found && S_ISLNK(found->status.stx_mode)) {
            check(::symlinkat(fs::target_of(found->file).c_str(), system.get(), name.c_str()), "link", name);
        } else if (found) {
            check(::mkdirat(system.get(), name.c_str(), 0755), "make", name);
            container::attach_mount(container::clone_mount(found->file, true),
                                    open_file(name, O_PATH, 0, system.get()));
        }
    }
}

// The host's own names would resolve without the policy hearing of it.
void write_name_settings(const Fd& upper) {
    check(::mkdirat(upper.get(), "etc", 0755), "make /etc");
    const auto write = [&](const char* path, const std::string& text) {
        write_all(open_file(path, O_WRONLY | O_CREAT, 0644, upper.get()).get(), text);
    };
    write("etc/hosts", format("127.0.0.1 localhost {}\n::1 localhost\n", trial_hostname));
    write("etc/resolv.conf", format("nameserver {}\n", executor::Uplink::gateway));
}

fs::StageFolders make_root(const Trial& trial, const std::string& scratch,
                           const std::vector<std::string>& private_folders) {
    const mode_t umask = ::umask(0);
    const bool of_host = trial.root.empty();
    if (of_host) assemble_host_system(scratch + "/system");
    fs::StageFolders root =
        make_stage(of_host ? scratch + "/system" : trial.root, true, open_folder(scratch), "changes");
    root.screen = {.excluded = paths_inside(of_host ? "/" : trial.root, private_folders),
                   .is_temporary = true};
    if (of_host) {
        std::erase_if(root.screen.excluded, [](const std::string& path) {
            return path == "/root" || path == "/home";
        });  // Empty here.
        root.screen.public_only = {"/etc"};
    }
    write_name_settings(root.upper);
    ::umask(umask);
    return root;
}

}  // namespace

int run_trial(Settings settings, const Trial& trial) {
    if (container::is_rootless() && settings.root == default_state_root)
        settings.root = settings.records + "/.state";
    settings.records_every_run = true;
    if (settings.policy && settings.policy->allow.empty())
        settings.policy.reset();  // Then it has no network to police.

    const std::string folder = real_path(".");
    const std::vector<std::string> own = own_folders(settings), homes = home_folders();
    check_can_be_staged(folder, homes, own);
    if (trial.root == "/") fail("--rootfs: / holds home folders: leave the flag out for the host's system");
    std::vector<std::string> private_folders = own;
    for (const std::string& home : homes) {
        if (trial.root.empty()) private_folders.push_back(home);
    }
    const Json config = trial_config(trial, folder, own, settings.policy.has_value());

    const std::string scratch = mount_scratch(settings.records);
    make_folders(scratch + "/rootfs", 0755);
    replace_file("config.json", config.dump(), open_folder(scratch));
    return run_container(settings,
                         {.id = trial.id,
                          .bundle = scratch,
                          .timeout = trial.timeout,
                          .ends_with_command = true,
                          .staged_root = [&] { return make_root(trial, scratch, private_folders); }},
                         false);
}

}  // namespace runcell::runtime
