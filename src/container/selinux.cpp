#include "container/selinux.h"

#include <sys/mount.h>
#include <sys/xattr.h>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

namespace runcell::container::selinux {
namespace {

void set_attribute(std::string_view name, const std::string& label, const Fd& proc) try {
    if (!label.empty()) write_setting(format("thread-self/attr/{}", name), label, proc.get());
} catch (const SystemError& error) {
    fail("process.selinuxLabel: {}: {}", label,
         error.code() == EINVAL ? "the policy has no such label"
                                : "the policy does not let the runtime take it");
}

}  // namespace

// Until a policy is loaded, there are no classes.
bool is_enabled() {
    return exists("/sys/fs/selinux/class/process");
}

void drop_categories() try {
    const std::string label = read_file("/proc/thread-self/attr/current");
    if (const std::size_t high = label.rfind("-s"); high != std::string::npos)
        write_setting("/proc/thread-self/attr/current", label.substr(0, high));
} catch (const SystemError& error) {
    log::warning(
        format("the SELinux policy lacks runcell's module: {}", error.what()));  // `delete` must go on.
}

void label_next_exec(const std::string& label, const Fd& proc) {
    set_attribute("exec", label, proc);
    set_attribute("keycreate", label, proc);
}

void enter_label(const std::string& label, const Fd& proc) {
    set_attribute("current", label, proc);
    // A folder of /proc takes its process's new label only when it is next looked up.
    if (!label.empty()) open_folder("self/fd", proc.get());
}

void label_file(const Fd& file, const std::string& label) {
    if (label.empty()) return;
    check(::setxattr(path_through_proc(file).c_str(), "security.selinux", label.data(), label.size(), 0),
          "linux.mountLabel: set", label);
}

// The kernel's own file systems have their labels from the policy.
void label_mounts(std::vector<oci::Mount>& mounts, const std::string& label) {
    if (label.empty()) return;
    for (oci::Mount& mount : mounts) {
        const bool takes_label = mount.kind == oci::Mount::Kind::file_system &&
                                 (mount.flags.set & MS_REMOUNT) == 0 && mount.type != "proc" &&
                                 mount.type != "sysfs" && mount.type != "mqueue" &&
                                 !mount.type.starts_with("cgroup");
        if (takes_label && mount.data.find("context=") == std::string::npos)
            mount.data += format("{}context=\"{}\"", mount.data.empty() ? "" : ",", label);
    }
}

}  // namespace runcell::container::selinux
