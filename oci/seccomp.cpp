#include "oci/seccomp.h"

#include <linux/seccomp.h>

#include <algorithm>

#include "base/format.h"

namespace runcell::oci {
namespace {

constexpr Named<std::uint32_t> actions[] = {
    {"SCMP_ACT_ALLOW", SCMP_ACT_ALLOW},
    {"SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0)},
    {"SCMP_ACT_KILL", SCMP_ACT_KILL},
    {"SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS},
    {"SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD},
    {"SCMP_ACT_LOG", SCMP_ACT_LOG},
    {"SCMP_ACT_NOTIFY", SCMP_ACT_NOTIFY},
    {"SCMP_ACT_TRACE", SCMP_ACT_TRACE(0)},
    {"SCMP_ACT_TRAP", SCMP_ACT_TRAP},
};

constexpr Named<scmp_compare> comparisons[] = {
    {"SCMP_CMP_EQ", SCMP_CMP_EQ}, {"SCMP_CMP_GE", SCMP_CMP_GE}, {"SCMP_CMP_GT", SCMP_CMP_GT},
    {"SCMP_CMP_LE", SCMP_CMP_LE}, {"SCMP_CMP_LT", SCMP_CMP_LT}, {"SCMP_CMP_MASKED_EQ", SCMP_CMP_MASKED_EQ},
    {"SCMP_CMP_NE", SCMP_CMP_NE},
};

// Zero marks those that runcell does not run on.
constexpr Named<std::uint32_t> architectures[] = {
    {"SCMP_ARCH_X86_64", SCMP_ARCH_X86_64},
    {"SCMP_ARCH_X86", SCMP_ARCH_X86},
    {"SCMP_ARCH_X32", SCMP_ARCH_X32},
    {"SCMP_ARCH_AARCH64", SCMP_ARCH_AARCH64},
    {"SCMP_ARCH_ARM", SCMP_ARCH_ARM},
    {"SCMP_ARCH_LOONGARCH64", 0},
    {"SCMP_ARCH_M68K", 0},
    {"SCMP_ARCH_MIPS", 0},
    {"SCMP_ARCH_MIPS64", 0},
    {"SCMP_ARCH_MIPS64N32", 0},
    {"SCMP_ARCH_MIPSEL", 0},
    {"SCMP_ARCH_MIPSEL64", 0},
    {"SCMP_ARCH_MIPSEL64N32", 0},
    {"SCMP_ARCH_PARISC", 0},
    {"SCMP_ARCH_PARISC64", 0},
    {"SCMP_ARCH_PPC", 0},
    {"SCMP_ARCH_PPC64", 0},
    {"SCMP_ARCH_PPC64LE", 0},
    {"SCMP_ARCH_RISCV64", 0},
    {"SCMP_ARCH_S390", 0},
    {"SCMP_ARCH_S390X", 0},
    {"SCMP_ARCH_SH", 0},
    {"SCMP_ARCH_SHEB", 0},
};

constexpr Named<std::uint32_t> flags[] = {
    {"SECCOMP_FILTER_FLAG_TSYNC", 0},  // The filter is loaded while there is one thread.
    {"SECCOMP_FILTER_FLAG_LOG", SECCOMP_FILTER_FLAG_LOG},
    {"SECCOMP_FILTER_FLAG_SPEC_ALLOW", SECCOMP_FILTER_FLAG_SPEC_ALLOW},
    {"SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV", SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV},
};

std::uint32_t parse_action(const Field& name, const Field& errno_value) {
    const std::uint32_t action = name.one_of(actions, "action");
    if (action == SCMP_ACT_ERRNO(0) || action == SCMP_ACT_TRACE(0)) {
        return action | errno_value.or_else<std::uint16_t>(EPERM);
    }
    return action;
}

scmp_arg_cmp parse_condition(const Field& field) {
    const auto index = field["index"].or_else<unsigned>();
    if (index > 5) field["index"].reject("a system call has arguments 0 to 5");
    return {index, field["op"].one_of(comparisons, "comparison"), field["value"].or_else<std::uint64_t>(),
            field["valueTwo"].or_else<std::uint64_t>()};
}

SyscallRule parse_rule(const Field& field) {
    SyscallRule rule{field["names"].list<std::string>(), parse_action(field["action"], field["errnoRet"]),
                     field["args"].list(parse_condition)};
    // Until the agent has the descriptor nobody can answer, and it is handed over, or its loss reported, with
    // these.
    for (const char* needed : {"sendmsg", "write"}) {
        if (rule.action == SCMP_ACT_NOTIFY && std::ranges::count(rule.names, needed) > 0) {
            field["action"].reject(format("SCMP_ACT_NOTIFY cannot be used for the {} syscall", needed));
        }
    }
    return rule;
}

}  // namespace

std::vector<std::uint32_t> usable_architectures() {
    if (::seccomp_arch_native() == SCMP_ARCH_AARCH64) return {SCMP_ARCH_AARCH64, SCMP_ARCH_ARM};
    return {SCMP_ARCH_X86_64, SCMP_ARCH_X86, SCMP_ARCH_X32};
}

Seccomp parse_seccomp(const Field& seccomp) {
    Seccomp parsed{.default_action = parse_action(seccomp["defaultAction"], seccomp["defaultErrnoRet"]),
                   .rules = seccomp["syscalls"].list(parse_rule)};
    if (parsed.default_action == SCMP_ACT_NOTIFY) {
        seccomp["defaultAction"].reject("SCMP_ACT_NOTIFY cannot be used as default action");
    }
    for (const Field& name : seccomp["architectures"].items()) {
        const std::uint32_t architecture = name.one_of(architectures, "architecture");
        if (std::ranges::count(usable_architectures(), architecture) > 0)
            parsed.architectures.push_back(architecture);
    }
    // As in runc, a filter turns on the costly store-bypass mitigation only if its flags say so.
    if (!seccomp["flags"]) parsed.flags = SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    for (const Field& name : seccomp["flags"].items()) parsed.flags |= name.one_of(flags, "flag");
    return parsed;
}

Json seccomp_features() {
    return Json::object({{"enabled", true},
                         {"actions", names_of(actions)},
                         {"operators", names_of(comparisons)},
                         {"archs", names_of(architectures)},
                         {"knownFlags", names_of(flags)},
                         {"supportedFlags", names_of(flags)}});
}

}  // namespace runcell::oci
