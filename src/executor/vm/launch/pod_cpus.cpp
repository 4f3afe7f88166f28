#include "executor/vm/launch/pod_cpus.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/cgroup/folders.h"
#include "container/cgroup/systemd.h"
#include "executor/vm/launch/pod.h"
#include "protocol/monitor.h"

namespace runcell::executor::vm {
namespace {

constexpr const char* claim_file = "cpuset";
constexpr const char* union_file = "members-cpuset";  // In the first's folder, while it narrows the VM.

// The state folders that share this one's monitor.
std::vector<Fd> folders_of_pod(const Fd& member_folder) {
    const auto monitor_of = [](const Fd& folder, const std::string& id) -> std::optional<ino_t> {
        struct stat status {};
        if (::fstatat(folder.get(), join_path(id, protocol::monitor_socket).c_str(), &status, 0) < 0)
            return std::nullopt;
        return status.st_ino;
    };
    const Fd root = open_folder("..", member_folder.get());
    const auto own = monitor_of(member_folder, ".");
    std::vector<Fd> folders;
    for (const std::string& id : list_folder(root)) {
        if (Fd folder = own && monitor_of(root, id) == own ? open_if_exists(id, O_RDONLY, root.get()) : Fd())
            folders.push_back(std::move(folder));
    }
    return folders;
}

// Empty if any member may run anywhere.
std::string union_of_claims(const std::vector<Fd>& folders) {
    std::set<std::string> lists;
    for (const Fd& folder : folders) {
        if (auto claim = read_if_exists(claim_file, folder.get())) lists.insert(std::move(*claim));
    }
    return lists.contains("") ? "" : join({lists.begin(), lists.end()}, ",");
}

std::string all_that_parent_allows(const container::Cgroup& cgroup) {
    const cgroup::Folders folders{cgroup.hierarchies()};
    const char* file = folders.pure_v2() ? "cpuset.cpus.effective" : "cpuset.effective_cpus";
    return std::string(trim(cgroup::read_control(parent_path(*folders.holding(file)), file).value()));
}

void follow_claims(const Fd& member_folder) {
    const std::vector<Fd> folders = folders_of_pod(member_folder);
    for (const Fd& folder : folders) {
        for (const std::string& name : list_folder(folder)) {
            if (!name.starts_with(notice_prefix)) continue;
            // Of the files that all members share, this one is never replaced.
            const Fd lock = open_file(protocol::fault_file, O_RDONLY, 0, folder.get());
            lock_file(lock, LOCK_EX, "the pod");
            const std::string wanted = union_of_claims(folders);
            if (wanted == read_if_exists(union_file, folder.get()).value_or("")) return;
            const Json notice = Json::parse(read_file(name, folder.get()));
            if (Field(notice)["hasCpuset"].or_else<bool>()) {
                if (wanted.empty()) return;
                fail(
                    "linux.resources.cpu.cpus: the VM's first container has a cpuset, which holds for all of "
                    "it");
            }
            const auto cgroup =
                container::Cgroup::from_json(Field(notice)["cgroup"], cgroup::systemd_driver());
            cgroup.update({.cpu = {.cpus = wanted.empty() ? all_that_parent_allows(cgroup) : wanted}});
            return replace_file(union_file, wanted, folder);
        }
    }
}

}  // namespace

void claim_cpus(const Fd& member_folder, const std::string& cpuset) {
    replace_file(claim_file, cpuset, member_folder);
    follow_claims(member_folder);
}

void release_cpus(const Fd& member_folder) noexcept try {
    ::unlinkat(member_folder.get(), claim_file, 0);
    follow_claims(member_folder);
} catch (const std::exception& error) {
    log::debug(format("narrow the pod's cpuset: {}", error.what()));  // The VM has ended.
}

}  // namespace runcell::executor::vm
