#pragma once

#include <seccomp.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/field.h"

namespace runcell::oci {

// Actions, architectures and comparisons are libseccomp's values.
struct SyscallRule {
    std::vector<std::string> names;
    std::uint32_t action = 0;
    std::vector<scmp_arg_cmp> conditions;

    void persist(Archive& archive) { archive(names, action, conditions); }
};

struct Seccomp {
    std::uint32_t default_action = 0;
    std::vector<std::uint32_t> architectures;
    std::uint32_t flags = 0;  // SECCOMP_FILTER_FLAG_*.
    std::vector<SyscallRule> rules;

    void persist(Archive& archive) { archive(default_action, architectures, flags, rules); }
};

// Those that a process on this processor can use. No other needs rules.
std::vector<std::uint32_t> usable_architectures();

// Where the descriptor for SCMP_ACT_NOTIFY is sent.
struct SeccompListener {
    std::string path;
    std::string metadata;
};

Seccomp parse_seccomp(const Field& seccomp);

Json seccomp_features();

}  // namespace runcell::oci
