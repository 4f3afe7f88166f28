// Device rules. For each of read, write and mknod the last rule that matches decides; with none, it is
// denied.
#pragma once

#include "container/cgroup/settings.h"

namespace runcell::cgroup {

// Block or character devices, and some kinds of access to them.
struct DeviceRange {
    char type = 'c';
    std::optional<std::uint32_t> major, minor;  // Any, if absent.
    unsigned access = 0;                        // BPF_DEVCG_ACC_* bits.

    bool operator==(const DeviceRange&) const = default;
};

std::string access_letters(unsigned access);

struct DevicePolicy {
    struct Rule {
        bool allow = false;
        DeviceRange range;

        bool operator==(const Rule&) const = default;
    };

    bool allow_by_default = false;
    std::vector<Rule> rules;  // Those after the last rule that covers everything.

    bool operator==(const DevicePolicy&) const = default;
};

DevicePolicy device_policy(const std::vector<oci::DeviceRule>& rules);

// The policy as v1 has it: ranges that get the opposite of the default. Throws if it has no such form.
std::vector<DeviceRange> device_exceptions(const DevicePolicy& policy);

// The writes that lead from `listed`, the text of devices.list, to the policy.
Settings v1_device_settings(const DevicePolicy& policy, std::string_view listed);

}  // namespace runcell::cgroup
