// The bpf system call, for the small programs that runcell attaches to cgroups.
#pragma once

#include <linux/bpf.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "base/fd.h"

namespace runcell::container::bpf {

// `fill` gets attributes that are all zeros. Returns them as the kernel left them, and its result.
struct Answer {
    bpf_attr attributes;
    int result;
};
Answer call(bpf_cmd command, std::string_view action, const std::function<void(bpf_attr&)>& fill);

std::uint64_t address_of(const void* pointer);

Fd load(bpf_prog_type type, std::string_view name, std::span<const bpf_insn> code);

// Beside any others that the cgroup has.
void attach(const Fd& program, const Fd& cgroup, bpf_attach_type type);
void detach(const Fd& program, const Fd& cgroup, bpf_attach_type type);

}  // namespace runcell::container::bpf
