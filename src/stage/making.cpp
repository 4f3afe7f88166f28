#include "stage/making.h"

#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "fs/status.h"

namespace runcell::stage {
namespace {

void check_staged(const oci::Spec& spec, std::vector<oci::Mount>::const_iterator mount) {
    if (::geteuid() != 0)
        fail("staging takes root, or root of a user namespace, as `runcell try` and rootless Podman make");
    if (fs::backing_of(open_file(mount->source, O_PATH | O_DIRECTORY)) == fs::Backing::sealed)
        fail("{} is part of the kernel, and cannot be staged", mount->source);
    // A guest could look underneath.
    const auto lies_inside = [&](const std::string& path) { return is_within(path, mount->destination); };
    const auto covers_part = [&](const oci::Mount& later) { return lies_inside(later.destination); };
    if (std::any_of(mount + 1, spec.mounts.end(), covers_part) ||
        std::ranges::any_of(spec.masked_paths, lies_inside) ||
        std::ranges::any_of(spec.read_only_paths, lies_inside))
        fail("no mount, mask or read-only path can lie inside {}, which is staged", mount->destination);
}

bool has_one_user() {
    const std::vector<std::string> numbers = split(trim(read_file("/proc/self/uid_map")), ' ');
    return numbers.size() == 3 && numbers.back() == "1";
}

}  // namespace

void check_staged_mounts(oci::Spec& spec) {
    for (auto mount = spec.mounts.begin(); mount != spec.mounts.end(); ++mount) {
        if (!mount->staged) continue;
        within(mount->origin, [&] {
            mount->source = real_path(mount->source);
            check_staged(spec, mount);
        });
    }
}

Fd make_store(const std::string& source, const Fd& parent, const std::string& name) {
    check(::mkdirat(parent.get(), name.c_str(), 0700), "make a stage");
    Fd store = open_file(name, O_PATH, 0, parent.get());
    const struct statx top = fs::examine(open_file(source, O_PATH | O_DIRECTORY));
    const auto make_folder = [&](const char* part, mode_t mode) {
        check(::mkdirat(store.get(), part, 0700), "make a stage");
        fs::set_owner(store, part, top.stx_uid, top.stx_gid);
        check(::fchmodat(store.get(), part, mode, 0), "make a stage");
    };
    make_folder("upper", top.stx_mode & ALLPERMS);
    make_folder("work", 0777);  // The server may be in the container's user namespace.
    fs::StageJournal(open_file("journal", O_RDWR | O_CREAT | O_EXCL, 0600, store.get()))
        .note(fs::StageJournal::Event::copied, "/", fs::Fingerprint::of(top));
    return store;
}

fs::StageFolders open_for_serving(const std::string& source, bool recursive, const Fd& store) {
    fs::StageFolders folders{
        .lower = container::clone_mount(open_file(source, O_PATH | O_DIRECTORY), recursive),
        .one_owner = has_one_user(),
        .store = container::clone_mount(store, false)};
    container::change_mount_flags(folders.lower, {MS_RDONLY | MS_NODEV | MS_NOSUID}, true);
    folders.upper = open_file("upper", O_PATH, 0, folders.store.get());
    folders.work = open_file("work", O_PATH, 0, folders.store.get());
    folders.journal = open_file("journal", O_RDWR, 0, folders.store.get());
    return folders;
}

std::vector<executor::Stage> make_stages(const Settings& settings, const records::Run& run,
                                         const oci::Spec& spec) {
    std::vector<executor::Stage> stages;
    Fd parent;
    for (const oci::Mount& mount : spec.mounts) {
        if (!mount.staged) continue;
        if (!parent) parent = run.make_stage_folder();
        fs::StageFolders folders = within(mount.origin, [&] {
            return open_for_serving(mount.source, mount.recursive,
                                    make_store(mount.source, parent, std::to_string(stages.size())));
        });
        folders.screen.excluded = paths_inside(mount.source, own_folders(settings));
        stages.push_back({mount.destination, std::move(folders)});
    }
    return stages;
}

std::vector<std::string> paths_inside(const std::string& folder, const std::vector<std::string>& paths) {
    std::vector<std::string> inside;
    for (const std::string& path : paths) {
        if (is_within(path, folder)) inside.push_back(join_path("/", path.substr(folder.size())));
    }
    return inside;
}

std::vector<std::string> own_folders(const Settings& settings) {
    std::vector<std::string> folders = {absolute_path(settings.root), absolute_path(settings.vm.cache),
                                        absolute_path(settings.records)};
    for (std::string& folder : folders) {
        const std::string start = existing_start(folder);
        folder = join_path(real_path(start), folder.substr(start.size()));
    }
    return folders;
}

}  // namespace runcell::stage
