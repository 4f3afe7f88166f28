#include "container/user_namespace.h"

#include <grp.h>
#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"

namespace runcell::container {
namespace {

std::string line_of(const oci::IdMapping& range) {
    return format("{} {} {}\n", range.container_id, range.host_id, range.size);
}

void run_mapping_tool(const std::string& tool, pid_t pid, const std::string& lines) {
    const std::optional<std::string> path = find_program(tool);
    if (!path) fail("mapping more than your own id needs {}: install uidmap", tool);
    std::vector<std::string> arguments = {tool, std::to_string(pid)};
    for (const std::string& line : split(lines, '\n')) {
        for (std::string& number : split(line, ' ')) arguments.push_back(std::move(number));
    }
    output_of(*path, arguments, {});
}

void write_map(pid_t pid, std::string_view kind, const std::vector<oci::IdMapping>& ranges,
               std::uint32_t own_id) {
    std::string lines;
    for (const oci::IdMapping& range : ranges) lines += line_of(range);
    if (::geteuid() != 0) {
        const bool own_id_only = ranges.size() == 1 && ranges[0].size == 1 && ranges[0].host_id == own_id;
        if (!own_id_only) return run_mapping_tool(format("new{}map", kind), pid, lines);
        if (kind == "gid") write_setting(format("/proc/{}/setgroups", pid), "deny");
    }
    write_setting(format("/proc/{}/{}_map", pid, kind), lines);
}

}  // namespace

void write_id_mappings(pid_t pid, const oci::IdMappings& mappings) {
    within("uidMappings", [&] { write_map(pid, "uid", mappings.uids, ::geteuid()); });
    within("gidMappings", [&] { write_map(pid, "gid", mappings.gids, ::getegid()); });
}

void map_own_ids(const oci::IdMapping& user, const oci::IdMapping& group) {
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", line_of(user));
    write_setting("/proc/self/gid_map", line_of(group));
}

void become_namespace_root() {
    // A namespace that an ordinary user mapped forbids this; the groups are then that user's own.
    if (::setgroups(0, nullptr) < 0 && errno != EPERM) throw SystemError(errno, "drop groups");
    if (::setresgid(0, 0, 0) < 0 || ::setresuid(0, 0, 0) < 0) {
        if (errno == EINVAL) fail("the user namespace must map uid 0 and gid 0");
        throw SystemError(errno, "become root in the user namespace");
    }
}

void become_own_root() {
    const uid_t uid = ::geteuid();
    const gid_t gid = ::getegid();
    if (uid == 0) return;
    check(::unshare(CLONE_NEWUSER), "make a user namespace, which this system may forbid to ordinary users");
    map_own_ids({0, uid, 1}, {0, gid, 1});
}

Fd make_user_namespace(const oci::IdMappings& mappings) {
    Child holder = spawn({CLONE_NEWUSER}, [](Channel& parent) {
        parent.receive_unless_closed<Done>();
        return 0;
    });
    write_id_mappings(holder.process.pid(), mappings);
    Fd file = open_file(format("/proc/{}/ns/user", holder.process.pid()), O_RDONLY);
    holder.channel = Channel();
    holder.process.reap();
    return file;
}

bool is_rootless() {
    constexpr ino_t first_user_namespace = 0xEFFFFFFD;  // PROC_USER_INIT_INO
    struct stat status {};
    return ::geteuid() != 0 ||
           (::stat("/proc/self/ns/user", &status) == 0 && status.st_ino != first_user_namespace);
}

}  // namespace runcell::container
