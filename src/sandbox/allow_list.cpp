#include "sandbox/allow_list.h"

#include <linux/seccomp.h>
#include <seccomp.h>

#include <algorithm>

#include "container/seccomp_filter.h"

namespace runcell::sandbox {
namespace {

using Program = std::vector<sock_filter>;
using Rules = std::map<long, AllowList::Rule>::const_iterator;

constexpr sock_filter kill_process = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);

sock_filter load_word(std::size_t offset) {
    return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset));
}

sock_filter branch(std::uint16_t test, long value, std::size_t skip_if_true, std::size_t skip_if_false) {
    if (std::max(skip_if_true, skip_if_false) > UINT8_MAX) fail("a list of system calls is too long");
    return {static_cast<std::uint16_t>(BPF_JMP | test | BPF_K), static_cast<std::uint8_t>(skip_if_true),
            static_cast<std::uint8_t>(skip_if_false), static_cast<std::uint32_t>(value)};
}

void append(Program& program, const Program& more) {
    program.insert(program.end(), more.begin(), more.end());
}

Program verdict(const AllowList::Rule& rule) {
    Program program;
    if (!rule.values.empty()) {
        program = {load_word(offsetof(seccomp_data, args) + rule.argument * sizeof(std::uint64_t)),
                   BPF_STMT(BPF_ALU | BPF_AND | BPF_K, rule.mask)};
        std::size_t left = rule.values.size();
        for (const std::uint32_t value : rule.values) program.push_back(branch(BPF_JEQ, value, left--, 0));
        program.push_back(kill_process);
    }
    program.push_back(BPF_STMT(BPF_RET | BPF_K, rule.action));
    return program;
}

// A binary search, since the kernel runs a new filter once for every call that exists.
Program search(Rules first, std::size_t count) {
    Program program;
    if (count > 10) {
        const auto middle = std::next(first, static_cast<std::ptrdiff_t>(count / 2));
        const Program below = search(first, count / 2);
        program = {branch(BPF_JGE, middle->first, below.size(), 0)};
        append(program, below);
        append(program, search(middle, count - count / 2));
        return program;
    }
    // The calls that are simply allowed share a verdict: compiling a filter costs by the instruction.
    std::vector<long> plain;
    for (; count > 0; --count, ++first) {
        if (first->second.values.empty() && first->second.action == SECCOMP_RET_ALLOW) {
            plain.push_back(first->first);
            continue;
        }
        const Program matched = verdict(first->second);
        program.push_back(branch(BPF_JEQ, first->first, 0, matched.size()));
        append(program, matched);
    }
    for (std::size_t left = plain.size(); const long call : plain)
        program.push_back(branch(BPF_JEQ, call, left--, 0));
    append(program, {kill_process, BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
    return program;
}

}  // namespace

AllowList& AllowList::allow(std::span<const long> calls) {
    for (const long call : calls) rules_[call] = {SECCOMP_RET_ALLOW};
    return *this;
}

AllowList& AllowList::allow_if(long call, unsigned argument, std::uint32_t mask,
                               const std::vector<std::uint32_t>& values) {
    const auto [entry, added] = rules_.try_emplace(call, Rule{SECCOMP_RET_ALLOW, argument, mask, values});
    Rule& rule = entry->second;
    if (added || rule.values.empty()) return *this;
    if (rule.argument != argument || rule.mask != mask)
        fail("system call {} has two kinds of condition", call);
    rule.values.insert(rule.values.end(), values.begin(), values.end());
    return *this;
}

AllowList& AllowList::answer_unimplemented(long call) {
    rules_[call] = {SECCOMP_RET_ERRNO | ENOSYS};
    return *this;
}

std::size_t AllowList::size() const {
    return std::ranges::count_if(rules_,
                                 [](const auto& rule) { return rule.second.action == SECCOMP_RET_ALLOW; });
}

void AllowList::load() const {
    container::SeccompFilter filter{{load_word(offsetof(seccomp_data, arch)),
                                     branch(BPF_JEQ, ::seccomp_arch_native(), 1, 0), kill_process,
                                     load_word(offsetof(seccomp_data, nr))}};
    append(filter.program, search(rules_.begin(), rules_.size()));
    filter.load();
}

}  // namespace runcell::sandbox
