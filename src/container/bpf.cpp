#include "container/bpf.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace runcell::container::bpf {
namespace {

auto attachment(const Fd& program, const Fd& cgroup, bpf_attach_type type, std::uint32_t flags) {
    return [&program, &cgroup, type, flags](bpf_attr& request) {
        request.target_fd = cgroup.get();
        request.attach_bpf_fd = program.get();
        request.attach_type = type;
        request.attach_flags = flags;
    };
}

}  // namespace

Answer call(bpf_cmd command, std::string_view action, const std::function<void(bpf_attr&)>& fill) {
    Answer answer;
    std::memset(&answer, 0, sizeof answer);  // The kernel wants every unused byte of the union to be zero.
    fill(answer.attributes);
    for (;;) {
        answer.result = static_cast<int>(::syscall(SYS_bpf, command, &answer.attributes, sizeof(bpf_attr)));
        if (answer.result >= 0) return answer;
        if (errno != EAGAIN) throw SystemError(errno, action);  // So the verifier gives way to a signal.
    }
}

std::uint64_t address_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

Fd load(bpf_prog_type type, std::string_view name, std::span<const bpf_insn> code) {
    const auto describe = [&](bpf_attr& program) {
        program.prog_type = type;
        program.insns = address_of(code.data());
        program.insn_cnt = static_cast<std::uint32_t>(code.size());
        program.license = address_of("");
        name.copy(program.prog_name, BPF_OBJ_NAME_LEN - 1);
    };
    return Fd(call(BPF_PROG_LOAD, format("load the BPF program {}", name), describe).result);
}

void attach(const Fd& program, const Fd& cgroup, bpf_attach_type type) {
    call(BPF_PROG_ATTACH, "attach a BPF program", attachment(program, cgroup, type, BPF_F_ALLOW_MULTI));
}

void detach(const Fd& program, const Fd& cgroup, bpf_attach_type type) {
    call(BPF_PROG_DETACH, "detach a BPF program", attachment(program, cgroup, type, 0));
}

}  // namespace runcell::container::bpf
