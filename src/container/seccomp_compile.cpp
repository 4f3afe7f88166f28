#include <linux/seccomp.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/file.h"
#include "base/log.h"
#include "container/seccomp_filter.h"

namespace runcell::container {
namespace {

constexpr int cache_format = 1;
constexpr std::size_t most_cached = 256;

void check_seccomp(int result, std::string_view action, std::string_view object = {}) {
    if (result < 0) throw SystemError(-result, action, object);
}

void add_rule(scmp_filter_ctx filter, const oci::SyscallRule& rule, const std::string& name) {
    const int number = ::seccomp_syscall_resolve_name(name.c_str());
    // Profiles list every architecture's calls, and calls newer than the library.
    if (number == __NR_SCMP_ERROR)
        return log::debug(format("linux.seccomp: {} is not a known system call", name));

    const auto add = [&](std::span<const scmp_arg_cmp> all_of) {
        const auto count = static_cast<unsigned>(all_of.size());
        const int result = ::seccomp_rule_add_array(filter, rule.action, number, count, all_of.data());
        check_seccomp(result, "linux.seccomp: add the rule for", name);
    };
    const bool repeats = std::ranges::any_of(rule.conditions, [&](const scmp_arg_cmp& condition) {
        return std::ranges::count(rule.conditions, condition.arg, &scmp_arg_cmp::arg) > 1;
    });
    if (!repeats) return add(rule.conditions);
    // Conditions on one argument cannot be combined; runc takes them as alternatives.
    for (const scmp_arg_cmp& condition : rule.conditions) add({&condition, 1});
}

// A C library falls back from a new call only on ENOSYS. So a call newer than any that the profile
// names gets that answer, as under runc, in place of the profile's refusal.
std::vector<sock_filter> answer_newer_calls(const oci::Seccomp& profile) {
    const std::uint32_t action = profile.default_action & SECCOMP_RET_ACTION_FULL;
    if (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG || action == SECCOMP_RET_TRACE) return {};
    std::vector<sock_filter> program;
    for (const std::uint32_t architecture : oci::usable_architectures()) {
        if (architecture == SCMP_ARCH_X32) continue;  // The kernel reports it as x86-64.
        constexpr int first_private_call = 0xf0000;   // ARM's own lie above it, and so do x32's.
        int newest = 0;
        for (const oci::SyscallRule& rule : profile.rules) {
            for (const std::string& name : rule.names) {
                const int number = ::seccomp_syscall_resolve_name_arch(architecture, name.c_str());
                if (number < first_private_call) newest = std::max(newest, number);
            }
        }
        if (newest == 0) continue;
        program.insert(program.end(),
                       {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, architecture, 0, 4),
                        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, first_private_call, 2, 0),
                        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, static_cast<std::uint32_t>(newest), 0, 1),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)});
    }
    return program;
}

void append_program(std::vector<sock_filter>& program, scmp_filter_ctx filter) {
    const Fd file = make_memory_file();
    check_seccomp(::seccomp_export_bpf(filter, file.get()), "linux.seccomp: compile it");
    const std::size_t start = program.size();
    const std::size_t size = status_of(file).st_size;
    program.resize(start + size / sizeof(sock_filter));
    check(::pread(file.get(), &program[start], size, 0), "read the seccomp filter");
    if (program.size() > BPF_MAXINSNS) fail("linux.seccomp: it is too large for the kernel");
}

// The profile is kept beside its filter, so that two with one hash are never confused.
struct CacheEntry {
    std::string key;
    SeccompFilter filter;
    std::uint64_t checksum = 0;

    void persist(Archive& archive) { archive(key, filter, checksum); }
};

std::uint64_t hash(std::string_view bytes) {
    return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace

SeccompFilter compile_seccomp(const oci::Seccomp& profile) {
    const std::unique_ptr<void, void (*)(void*)> filter(::seccomp_init(profile.default_action),
                                                        ::seccomp_release);
    if (!filter) fail("linux.seccomp.defaultAction: this kernel does not support it");
    for (const std::uint32_t architecture : profile.architectures) {
        const int result = ::seccomp_arch_add(filter.get(), architecture);
        if (result != -EEXIST) check_seccomp(result, "linux.seccomp: add an architecture");
    }
    SeccompFilter compiled{answer_newer_calls(profile), profile.flags};
    for (const oci::SyscallRule& rule : profile.rules) {
        if (rule.action == profile.default_action) continue;
        if (rule.action == SCMP_ACT_NOTIFY) compiled.flags |= SECCOMP_FILTER_FLAG_NEW_LISTENER;
        for (const std::string& name : rule.names) add_rule(filter.get(), rule, name);
    }
    if ((compiled.flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) == 0) {
        compiled.flags &= ~static_cast<std::uint32_t>(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    }
    append_program(compiled.program, filter.get());
    return compiled;
}

SeccompFilter compile_seccomp_cached(const oci::Seccomp& profile, const std::string& cache_folder) {
    const std::string key = encode(cache_format) + encode(*::seccomp_version()) + encode(profile);
    const std::string name = format("{:016x}", hash(key));
    Fd folder;
    try {
        folder = open_private_folder(cache_folder + "/seccomp");
        if (const Fd file = open_if_exists(name, O_RDONLY, folder.get())) {
            auto entry = decode<CacheEntry>(read_to_end(file.get()));
            if (entry.key == key && entry.checksum == hash(encode(entry.filter)))
                return std::move(entry.filter);
        }
    } catch (const std::exception& error) {
        log::debug(format("read the seccomp cache: {}", error.what()));
    }

    SeccompFilter filter = compile_seccomp(profile);
    if (!folder) return filter;
    try {
        const std::vector<std::string> cached = list_folder(folder);
        if (cached.size() >= most_cached)
            ::unlinkat(folder.get(), cached[hash(key) % cached.size()].c_str(), 0);
        replace_file(name, encode(CacheEntry{key, filter, hash(encode(filter))}), folder);
    } catch (const std::exception& error) {
        log::debug(format("write the seccomp cache: {}", error.what()));
    }
    return filter;
}

}  // namespace runcell::container
