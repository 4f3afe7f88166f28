#include "try/root.h"

#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "executor/network/uplink.h"
#include "stage/making.h"
#include "try/config.h"

namespace runcell::trying {
namespace {

constexpr const char* system_folders[] = {"/bin",    "/etc", "/lib",  "/lib32", "/lib64",
                                          "/libx32", "/opt", "/sbin", "/usr"};

// A folder that is to show at `destination`, less what the screen leaves out.
struct Piece {
    std::string source, destination;
    fs::Screen screen;
};

// Makes the links and mount points of the allow list, and returns its folders.
std::vector<std::string> lay_out_system(const std::string& path) {
    make_folders(path, 0755);
    for (const char* name : {"/dev", "/home", "/proc", "/root", "/run", "/sys", "/tmp", "/var"})
        make_folders(path + name, 0755);
    make_folders(path + "/var/tmp", 01777);

    std::vector<std::string> folders;
    const fs::Tree host(open_file("/", O_PATH));
    for (const char* name : system_folders) {
        const auto found = host.find(name);
        if (found && S_ISLNK(found->status.stx_mode)) {
            check(::symlink(fs::target_of(found->file).c_str(), (path + name).c_str()), "link", name);
        } else if (found) {
            make_folders(path + name, 0755);
            folders.emplace_back(name);
        }
    }
    return folders;
}

Piece piece_of_host(const std::string& folder, const std::vector<std::string>& private_folders) {
    return {folder,
            folder,
            {stage::paths_inside(folder, private_folders), stage::paths_inside(folder, {"/etc"}), true}};
}

// The allow list is what is mounted: whoever serves a piece can reach nothing else.
std::vector<Piece> pieces_of(const TryRoot& root) {
    if (!root.source.empty())
        return {{root.source,
                 "/",
                 {.excluded = stage::paths_inside(root.source, root.private_folders), .is_temporary = true}}};

    std::vector<Piece> pieces;
    if (root.may_overlay) {
        for (const std::string& folder : lay_out_system(root.path()))
            pieces.push_back(piece_of_host(folder, root.private_folders));
        return pieces;
    }
    Piece whole = piece_of_host("/", root.private_folders);
    whole.source = root.scratch + "/system";
    for (const std::string& folder : lay_out_system(whole.source))
        container::attach_mount(container::clone_mount(open_file(folder, O_PATH), true),
                                open_file(whole.source + folder, O_PATH));
    for (const char* empty_here : {"/root", "/home"}) std::erase(whole.screen.excluded, empty_here);
    return {whole};
}

// The host's own names would resolve without the policy hearing of it.
void write_name_settings(const Piece& piece, const Fd& upper) {
    if (!is_within("/etc", piece.destination)) return;
    const std::string etc = piece.destination == "/" ? "etc/" : "";
    if (!etc.empty()) check(::mkdirat(upper.get(), etc.c_str(), 0755), "make /etc");
    const auto write = [&](const char* name, const std::string& text) {
        write_all(open_file(etc + name, O_WRONLY | O_CREAT, 0644, upper.get()).get(), text);
    };
    write("hosts", format("127.0.0.1 localhost {}\n::1 localhost\n", hostname));
    write("resolv.conf", format("nameserver {}\n", executor::Uplink::gateway));
}

// overlayfs can leave nothing out, and shows what lies under a mount instead of the mount.
bool suits_overlay(const Piece& piece, const std::vector<container::MountEntry>& mounts) {
    const auto lies_inside = [&](const container::MountEntry& mount) {
        return mount.path != piece.source && is_within(mount.path, piece.source);
    };
    return piece.screen.excluded.empty() && piece.screen.public_only.empty() &&
           std::ranges::none_of(mounts, lies_inside);
}

// False if the kernel has no overlayfs, or none for that file system.
bool mount_overlay(const Piece& piece, const std::string& store, const Fd& target) {
    const Fd lower = open_file(piece.source, O_PATH | O_DIRECTORY);
    const struct stat top = status_of(lower);
    make_folders(store + "/work", 0700);
    make_folders(store + "/upper", top.st_mode & ALLPERMS);
    const Fd work = open_file(store + "/work", O_PATH), upper = open_file(store + "/upper", O_PATH);
    fs::set_owner(upper, ".", top.st_uid, top.st_gid);
    write_name_settings(piece, upper);
    try {
        container::mount_file_system(
            target, "overlay", "overlay", MS_NOSUID | MS_NODEV,
            format("lowerdir={},upperdir={},workdir={},redirect_dir=on", path_through_proc(lower),
                   path_through_proc(upper), path_through_proc(work)));
        return true;
    } catch (const SystemError& error) {
        log::debug(format("{} will be served by FUSE: {}", piece.source, error.what()));
        return false;
    }
}

}  // namespace

std::vector<executor::Stage> TryRoot::make() const {
    const mode_t umask = ::umask(0);
    const auto mounts = may_overlay ? container::list_mounts() : std::vector<container::MountEntry>();
    std::vector<executor::Stage> stages;
    unsigned count = 0;
    for (const Piece& piece : pieces_of(*this)) {
        if (may_overlay && suits_overlay(piece, mounts) &&
            mount_overlay(piece, format("{}/overlay{}", scratch, ++count),
                          open_file(path() + piece.destination, O_PATH)))
            continue;
        fs::StageFolders folders =
            stage::make_stage(piece.source, true, open_folder(scratch), format("stage{}", ++count));
        folders.screen = piece.screen;
        write_name_settings(piece, folders.upper);
        stages.push_back({piece.destination, std::move(folders), false});
    }
    ::umask(umask);
    return stages;
}

}  // namespace runcell::trying
