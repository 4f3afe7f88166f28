#include "try/try.h"

#include <pwd.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"
#include "records/store.h"
#include "runtime/create.h"
#include "stage/making.h"
#include "try/config.h"
#include "try/root.h"

namespace runcell::trying {
namespace {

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
    if (!stage::paths_inside(folder, homes).empty() || parent_path(folder) == "/home")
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
    records::open_records(records);
    std::string scratch = records + "/.scratch";
    make_folders(scratch, 0700);
    check(::unshare(CLONE_NEWNS), "make a mount namespace");
    container::change_propagation(open_file("/", O_PATH), MS_SLAVE | MS_REC);
    check(::mount("scratch", scratch.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700,size=25%"), "mount",
          scratch);
    return scratch;
}

}  // namespace

TryResult run_command(Settings settings, const TryOptions& options) {
    if (container::is_rootless() && settings.root == default_state_root)
        settings.root = settings.records + "/.state";
    settings.records_every_run = true;
    if (settings.policy && settings.policy->allow.empty())
        settings.policy.reset();  // Then it has no network to police.

    const std::string folder = real_path(".");
    const std::vector<std::string> own = stage::own_folders(settings), homes = home_folders();
    check_can_be_staged(folder, homes, own);
    if (options.root == "/") fail("--rootfs: / holds home folders: leave the flag out for the host's system");
    std::vector<std::string> private_folders = own;
    for (const std::string& home : homes) {
        if (options.root.empty()) private_folders.push_back(home);
    }
    const Json config = make_config(options, folder, own, settings.policy.has_value());

    const std::string scratch = mount_scratch(settings.records);
    const TryRoot root{.source = options.root,
                       .scratch = scratch,
                       .private_folders = private_folders,
                       .may_overlay = settings.executor == ExecutorKind::host && !container::is_rootless()};
    make_folders(root.path(), 0755);
    replace_file("config.json", config.dump(), open_folder(scratch));
    std::string name;
    const int status = runtime::run_container(settings,
                                              {.id = options.id,
                                               .bundle = scratch,
                                               .timeout = options.timeout,
                                               .ends_with_command = true,
                                               .on_record = [&](const std::string& given) { name = given; },
                                               .root_stages = [&] { return root.make(); }},
                                              false);
    return {status, records::Run::find(settings.records, name).value().record()};
}

}  // namespace runcell::trying
