#include "try/root.h"

#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "executor/network/uplink.h"
#include "stage/completing.h"
#include "stage/inheriting.h"
#include "stage/making.h"
#include "try/config.h"

namespace runcell::trying {
namespace {

void show_at(const std::string& source, const std::string& target) {
    const Fd mount = container::clone_mount(open_file(source, O_PATH), true);
    const bool is_folder = S_ISDIR(status_of(mount).st_mode);
    make_folders(is_folder ? target : parent_path(target), 0755);
    container::attach_mount(mount, open_file(target, is_folder ? O_PATH : O_RDONLY | O_CREAT, 0644));
}

// The allow list is what is mounted: whoever serves the root can reach nothing else. Returns the system's
// folders.
std::vector<std::string> lay_out_system(const TryRoot& root, const std::string& path) {
    for (const char* name : {"/dev", "/home", "/proc", "/root", "/run", "/sys", "/var"})
        make_folders(path + name, 0755);
    for (const char* name : {"/tmp", "/var/tmp"}) make_folders(path + name, 01777);

    std::vector<std::string> folders;
    const fs::Tree host(open_file("/", O_PATH));
    for (const char* name : system_folders) {
        const auto found = host.find(name);
        if (found && S_ISLNK(found->status.stx_mode)) {
            check(::symlink(fs::target_of(found->file).c_str(), (path + name).c_str()), "link", name);
        } else if (found) {
            show_at(name, path + name);
            folders.emplace_back(name);
        }
    }
    for (const std::string& home : root.homes.all) {
        if (is_within_any(home, folders))
            container::attach_mount(container::make_tmpfs(0), open_file(path + home, O_PATH));
    }
    if (!is_within_any(root.home(), folders)) make_folders(path + root.home(), 0755);
    for (const auto& [place, source] : root.toolchains.sources) show_at(source, path + place);
    return folders;
}

fs::Screen screen_of_system(const TryRoot& root, const std::string& path, std::vector<std::string> shown) {
    fs::Screen screen{root.toolchains.excluded, {"/etc"}, true};
    for (const auto& [place, source] : root.toolchains.sources) shown.push_back(place);
    for (const std::string& folder : root.own_folders) {
        if (is_within_any(folder, shown)) screen.excluded.push_back(folder);
    }
    for (const TryMount& staged : root.stages) {
        if (is_within_any(staged.source, shown)) {
            screen.excluded.push_back(staged.source);
        } else if (root.keeps_tmp() || !is_within(staged.source, "/tmp")) {
            make_folders(path + staged.source, 0755);
        }
    }
    return screen;
}

// As the stage's server would. False if there is something else in its place.
bool copy_folder_up(const std::string& lower, const std::string& folder, const Fd& store) {
    const std::string upper = "upper" + folder;
    if (struct stat there{}; ::fstatat(store.get(), upper.c_str(), &there, AT_SYMLINK_NOFOLLOW) == 0)
        return S_ISDIR(there.st_mode);
    const std::optional<fs::Tree::Found> original = fs::Tree(open_file(lower, O_PATH)).find(folder);
    const bool is_folder = original && S_ISDIR(original->status.stx_mode);
    check(::mkdirat(store.get(), upper.c_str(), is_folder ? original->status.stx_mode & ALLPERMS : 0755),
          "make", folder);
    if (!is_folder) return true;
    fs::set_owner(store, upper, original->status.stx_uid, original->status.stx_gid);
    fs::StageJournal(open_file("journal", O_RDWR, 0, store.get()))
        .note(fs::StageJournal::Event::copied, folder, fs::Fingerprint::of(original->status));
    return true;
}

// The host's own names would resolve without the policy hearing of it.
void write_name_settings(const std::string& lower, const Fd& store) {
    if (!copy_folder_up(lower, "/etc", store)) return;
    const auto write = [&](const char* path, const std::string& text) {
        write_all(open_file(format("upper{}", path), O_WRONLY | O_CREAT | O_EXCL, 0644, store.get()).get(),
                  text);
    };
    write(stage::hosts_file, format("127.0.0.1 localhost {}\n::1 localhost\n", hostname));
    write(stage::resolver_file, format("nameserver {}\n", executor::Uplink::gateway));
}

// It writes to the stage's own upper tree. With these options it leaves only plain files, whiteouts and
// opaque folders there, and does not sync the whole disk as it is unmounted. Empty if the kernel has no
// overlayfs, or none for those file systems.
Fd make_overlay(const std::string& lower, const std::string& folder, const Fd& store) try {
    if (!copy_folder_up(lower, folder, store)) return {};
    const Fd source = open_file(lower + folder, O_PATH | O_DIRECTORY);
    const std::string work = "overlay-" + file_name(folder), place = path_through_proc(store);
    check(::mkdirat(store.get(), work.c_str(), 0700), "make", work);
    return container::make_file_system(
        "overlay", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
        {"lowerdir=" + path_through_proc(source), format("upperdir={}/upper{}", place, folder),
         format("workdir={}/{}", place, work), "redirect_dir=off", "metacopy=off", "index=off", "volatile"});
} catch (const SystemError& error) {
    log::debug(format("{} will be served by FUSE: {}", folder, error.what()));
    return {};
}

// overlayfs can leave nothing out, shows what lies under a mount instead of the mount, and would write into
// the files that an earlier run shares.
class OverlayJudge {
public:
    OverlayJudge(const std::string& lower, const fs::Screen& screen, std::vector<std::string> inherited)
        : obstacles_(std::move(inherited)) {
        for (const auto* paths : {&screen.excluded, &screen.public_only})
            obstacles_.insert(obstacles_.end(), paths->begin(), paths->end());
        for (const container::MountEntry& mount : container::list_mounts()) {
            if (is_within(mount.path, lower))
                mounts_.push_back(join_path("/", mount.path.substr(lower.size())));
        }
    }

    bool suits(const std::string& folder) const {
        const auto lies_below = [&](const std::string& path) {
            return path != folder && is_within(path, folder);
        };
        return stage::paths_inside(folder, obstacles_).empty() && std::ranges::none_of(mounts_, lies_below);
    }

private:
    std::vector<std::string> obstacles_, mounts_;
};

}  // namespace

std::string TryRoot::extras() const {
    return scratch + (source.empty() ? "/system" : "") + extras_folder;
}

std::vector<std::string> TryRoot::kept_in_tmp() const {
    std::vector<std::string> kept = {home()};
    for (const auto& [place, real] : toolchains.sources) kept.push_back(place);
    std::erase_if(kept, [](const std::string& path) { return !is_within(path, "/tmp"); });
    return kept;
}

std::optional<executor::Stage> TryRoot::make(const Fd& records, const records::Run& run,
                                             const records::Run* earlier) const {
    const mode_t umask = ::umask(0);
    const std::string lower = source.empty() ? scratch + "/system" : source;
    const std::vector<std::string> system =
        source.empty() ? lay_out_system(*this, lower) : std::vector<std::string>();
    const fs::Screen screen =
        source.empty()
            ? screen_of_system(*this, lower, system)
            : fs::Screen{.excluded = stage::paths_inside(source, own_folders), .is_temporary = true};
    const Fd store = stage::make_store(lower, records, run.root_folder_name());

    const std::vector<std::string> kept = kept_in_tmp();
    const auto is_made_anew = [&](const std::string& path) {
        const auto concerns_it = [&](const std::string& each) {
            return is_within(path, each) || is_within(each, path);
        };
        return is_within_any(path, {stage::hosts_file, stage::resolver_file, extras_folder}) ||
               (is_within(path, "/tmp") && std::ranges::none_of(kept, concerns_it));
    };
    const Fd earlier_store = earlier != nullptr ? earlier->root_folder() : Fd();
    const bool inherits = earlier_store && exists("journal", earlier_store.get());
    const std::vector<std::string> inherited =
        inherits ? stage::inherit_root(earlier_store, store, is_made_anew) : std::vector<std::string>();
    write_name_settings(lower, store);

    executor::Stage made{.destination = "/", .is_mount = false};
    if (may_overlay) {
        const OverlayJudge judge(lower, screen, inherited);
        for (const std::string& folder : source.empty() ? system : std::vector<std::string>{"/"}) {
            if (Fd overlay = judge.suits(folder) ? make_overlay(lower, folder, store) : Fd())
                made.covers.emplace_back(folder, std::move(overlay));
        }
    }
    ::umask(umask);
    if (!source.empty() && !made.covers.empty()) {
        container::attach_mount(made.covers.front().second, open_file(path(), O_PATH));
        return std::nullopt;
    }
    made.folders = stage::open_for_serving(lower, true, store);
    made.folders.screen = screen;
    for (const auto& [place, real] : toolchains.sources)
        made.folders.concealment.secrets_below.push_back(place);
    return made;
}

}  // namespace runcell::trying
