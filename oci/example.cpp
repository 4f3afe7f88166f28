#include "oci/example.h"

#include "base/text.h"
#include "oci/spec.h"

namespace runcell::oci {
namespace {

Json words(std::string_view text) {
    return split(text, ' ');
}

Json mount(std::string_view destination, std::string_view type, std::string_view source,
           std::string_view options) {
    Json entry = Json::object({{"destination", destination}, {"type", type}, {"source", source}});
    if (!options.empty()) entry["options"] = words(options);
    return entry;
}

Json mounts(bool rootless) {
    const std::string pts = "nosuid noexec newinstance ptmxmode=0666 mode=0620";
    return Json::array({
        mount("/proc", "proc", "proc", ""),
        mount("/dev", "tmpfs", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
        mount("/dev/pts", "devpts", "devpts", rootless ? pts : pts + " gid=5"),
        mount("/dev/shm", "tmpfs", "shm", "nosuid noexec nodev mode=1777 size=65536k"),
        mount("/dev/mqueue", "mqueue", "mqueue", "nosuid noexec nodev"),
        rootless ? mount("/sys", "none", "/sys", "rbind nosuid noexec nodev ro")
                 : mount("/sys", "sysfs", "sysfs", "nosuid noexec nodev ro"),
        mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid noexec nodev relatime ro"),
    });
}

Json process() {
    const Json capabilities = words("CAP_AUDIT_WRITE CAP_KILL CAP_NET_BIND_SERVICE");
    return Json::object({
        {"terminal", true},
        {"user", Json::object({{"uid", 0}, {"gid", 0}})},
        {"args", words("sh")},
        {"env", words("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin TERM=xterm")},
        {"cwd", "/"},
        {"capabilities",
         Json::object(
             {{"bounding", capabilities}, {"effective", capabilities}, {"permitted", capabilities}})},
        {"rlimits", Json::array({Json::object({{"type", "RLIMIT_NOFILE"}, {"hard", 1024}, {"soft", 1024}})})},
        {"noNewPrivileges", true},
    });
}

Json config(bool rootless) {
    Json section;
    for (const std::string& type :
         split(rootless ? "pid ipc uts mount user" : "pid network ipc uts mount", ' ')) {
        section["namespaces"].push_back(Json::object({{"type", type}}));
    }
    section["maskedPaths"] = words(
        "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list "
        "/proc/timer_stats /proc/sched_debug /sys/firmware /proc/scsi");
    section["readonlyPaths"] = words("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger");
    return Json::object({{"ociVersion", spec_version},
                         {"process", process()},
                         {"root", Json::object({{"path", "rootfs"}, {"readonly", true}})},
                         {"hostname", "runcell"},
                         {"mounts", mounts(rootless)},
                         {"linux", section}});
}

}  // namespace

Json example_config() {
    Json example = config(false);
    example["linux"]["resources"]["devices"].push_back(Json::object({{"allow", false}, {"access", "rwm"}}));
    return example;
}

Json rootless_example_config(uid_t uid, gid_t gid) {
    Json example = config(true);
    example["linux"]["uidMappings"].push_back(
        Json::object({{"containerID", 0}, {"hostID", uid}, {"size", 1}}));
    example["linux"]["gidMappings"].push_back(
        Json::object({{"containerID", 0}, {"hostID", gid}, {"size", 1}}));
    return example;
}

}  // namespace runcell::oci
