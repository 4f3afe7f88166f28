#include "container/cgroup/device_rules.h"

#include <linux/bpf.h>

#include "base/format.h"

namespace runcell::cgroup {
namespace {

constexpr std::pair<char, unsigned> access_bits[] = {
    {'r', BPF_DEVCG_ACC_READ}, {'w', BPF_DEVCG_ACC_WRITE}, {'m', BPF_DEVCG_ACC_MKNOD}};

unsigned parse_access(std::string_view letters) {
    unsigned access = 0;
    for (const auto& [letter, bit] : access_bits) {
        if (letters.find(letter) != std::string::npos) access |= bit;
    }
    return access;
}

// As v1's files have it, without the access: "c 136:*".
std::string devices_of(const DeviceRange& range) {
    const auto number = [](std::optional<std::uint32_t> value) {
        return value ? std::to_string(*value) : "*";
    };
    return format("{} {}:{}", range.type, number(range.major), number(range.minor));
}

bool overlap(const DeviceRange& left, const DeviceRange& right) {
    return left.type == right.type && (left.access & right.access) != 0 &&
           (!left.major || !right.major || left.major == right.major) &&
           (!left.minor || !right.minor || left.minor == right.minor);
}

bool covers_devices(const DeviceRange& outer, const DeviceRange& inner) {
    return outer.type == inner.type && (!outer.major || outer.major == inner.major) &&
           (!outer.minor || outer.minor == inner.minor);
}

}  // namespace

std::string access_letters(unsigned access) {
    std::string letters;
    for (const auto& [letter, bit] : access_bits) {
        if ((access & bit) != 0) letters += letter;
    }
    return letters;
}

DevicePolicy device_policy(const std::vector<oci::DeviceRule>& rules) {
    DevicePolicy policy;
    for (const oci::DeviceRule& rule : rules) {
        const unsigned access = parse_access(rule.access);
        if (rule.type == 'a' && !rule.major && !rule.minor && access == parse_access("rwm")) {
            policy = {.allow_by_default = rule.allow};
            continue;
        }
        // Until one rule differs from the default, the others change nothing.
        if (policy.rules.empty() && rule.allow == policy.allow_by_default) continue;
        for (const char type : {'b', 'c'}) {
            if (rule.type == 'a' || rule.type == type) {
                policy.rules.push_back({rule.allow, {type, rule.major, rule.minor, access}});
            }
        }
    }
    return policy;
}

std::vector<DeviceRange> device_exceptions(const DevicePolicy& policy) {
    std::vector<DeviceRange> exceptions;
    for (const auto& [allow, range] : policy.rules) {
        if (allow != policy.allow_by_default) {
            exceptions.push_back(range);
            continue;
        }
        for (DeviceRange& exception : exceptions) {
            if (!overlap(range, exception)) continue;
            if (!covers_devices(range, exception)) {
                refuse("devices", format("cgroup v1 cannot take \"{}\" out of the earlier rule for \"{}\"",
                                         devices_of(range), devices_of(exception)));
            }
            exception.access &= ~range.access;
        }
    }
    std::erase_if(exceptions, [](const DeviceRange& exception) { return exception.access == 0; });
    return exceptions;
}

Settings v1_device_settings(const DevicePolicy& policy, std::string_view listed) {
    const char* default_file = policy.allow_by_default ? "devices.allow" : "devices.deny";
    const char* exception_file = policy.allow_by_default ? "devices.deny" : "devices.allow";
    const std::vector<DeviceRange> exceptions = device_exceptions(policy);

    // One allow list is edited into another, so that a running workload never loses a device that it keeps.
    const bool edit = !policy.allow_by_default && !listed.starts_with('a');
    Settings settings;
    if (!edit) settings.push_back({"devices", default_file, "a"});
    for (const DeviceRange& range : exceptions) {
        settings.push_back(
            {"devices", exception_file, format("{} {}", devices_of(range), access_letters(range.access))});
    }
    for (const std::string& line : split(edit ? listed : "", '\n')) {
        const std::string devices = line.substr(0, line.rfind(' '));
        unsigned stale = parse_access(line.substr(devices.size()));
        for (const DeviceRange& range : exceptions) {
            if (devices_of(range) == devices) stale &= ~range.access;
        }
        if (stale != 0)
            settings.push_back({"devices", default_file, format("{} {}", devices, access_letters(stale))});
    }
    return settings;
}

}  // namespace runcell::cgroup
