#include "container/devices.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"

namespace runcell::container {
namespace {

void make_device(const oci::Device& device, const Fd& folder, const Root& root) {
    const std::string name = file_name(device.path);
    const dev_t number = makedev(device.major, device.minor);
    if (::mknodat(folder.get(), name.c_str(), device.type | device.permissions, number) == 0) {
        if (device.uid == 0 && device.gid == 0) return;
        check(::fchownat(folder.get(), name.c_str(), device.uid, device.gid, AT_SYMLINK_NOFOLLOW), "chown",
              device.path);
    } else if (errno == EPERM) {
        // Inside a user namespace no device can be made, but the host's can be bound.
        attach_mount(clone_mount(open_file(device.path, O_PATH), false), root.make_file(device.path));
    } else if (errno != EEXIST) {
        throw SystemError(errno, "create", device.path);
    }
}

void make_links(const Fd& dev) {
    constexpr std::pair<const char*, const char*> links[] = {
        {"fd", "/proc/self/fd"},       {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"},
        {"stderr", "/proc/self/fd/2"}, {"core", "/proc/kcore"},      {"ptmx", "pts/ptmx"}};
    ::unlinkat(dev.get(), "ptmx", 0);  // An image's own would open the host's terminals.
    for (const auto& [name, target] : links) {
        if (::symlinkat(target, dev.get(), name) < 0 && errno != EEXIST)
            throw SystemError(errno, "link", name);
    }
}

}  // namespace

const std::vector<oci::Device>& standard_devices() {
    static const std::vector<oci::Device> devices = {
        {"", "/dev/null", S_IFCHR, 1, 3},    {"", "/dev/zero", S_IFCHR, 1, 5},
        {"", "/dev/full", S_IFCHR, 1, 7},    {"", "/dev/random", S_IFCHR, 1, 8},
        {"", "/dev/urandom", S_IFCHR, 1, 9}, {"", "/dev/tty", S_IFCHR, 5, 0}};
    return devices;
}

const std::vector<oci::Device>& optional_devices() {
    static const std::vector<oci::Device> devices = {{"", "/dev/autofs", S_IFCHR, 10, 235},
                                                     {"", "/dev/fuse", S_IFCHR, 10, 229},
                                                     {"", "/dev/kmsg", S_IFCHR, 1, 11},
                                                     {"", "/dev/net/tun", S_IFCHR, 10, 200}};
    return devices;
}

void populate_dev(const oci::Spec& spec, const Root& root) {
    const bool bound = std::ranges::any_of(spec.mounts, [](const oci::Mount& mount) {
        return mount.destination == "/dev" && mount.kind == oci::Mount::Kind::bind;
    });
    if (bound) return;

    for (const oci::Device& device : spec.devices) {
        if (device.path == "/dev/ptmx") continue;
        within(device.origin, [&] { make_device(device, root.make_folder(parent_path(device.path)), root); });
    }
    const Fd dev = root.make_folder("/dev");
    for (const oci::Device& device : standard_devices()) {
        if (std::ranges::count(spec.devices, device.path, &oci::Device::path) == 0)
            make_device(device, dev, root);
    }
    make_links(dev);
    if (spec.process.terminal) root.make_file("/dev/console");
}

oci::Resources with_standard_device_rules(oci::Resources resources) {
    // As in runc, what no rule allows is denied.
    std::vector<oci::DeviceRule>& rules = resources.devices;
    rules.insert(rules.begin(), {.allow = false});
    rules.push_back({.allow = true, .type = 'c', .access = "m"});
    rules.push_back({.allow = true, .type = 'b', .access = "m"});
    for (const oci::Device& device : standard_devices())
        rules.push_back({true, 'c', device.major, device.minor});
    rules.push_back({true, 'c', 136});      // /dev/pts/*
    rules.push_back({true, 'c', 5, 2});     // /dev/ptmx
    rules.push_back({true, 'c', 10, 200});  // /dev/net/tun
    return resources;
}

oci::Resources with_standard_device_rules_if_any(oci::Resources update) {
    return update.devices.empty() ? update : with_standard_device_rules(std::move(update));
}

}  // namespace runcell::container
