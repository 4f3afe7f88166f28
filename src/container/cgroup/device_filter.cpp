#include "container/cgroup/device_filter.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace runcell::cgroup {
namespace {

constexpr char filter_name[] = "runcell_devices";
static_assert(sizeof filter_name <= BPF_OBJ_NAME_LEN);

// `undecided` holds the kinds of access that were asked for and that no rule has granted yet.
enum Register : std::uint8_t { result, context, undecided, operand };

bpf_insn instruction(int code, Register target, std::uint32_t constant, int offset = 0) {
    bpf_insn made{.code = static_cast<std::uint8_t>(code),
                  .off = static_cast<std::int16_t>(offset),
                  .imm = static_cast<std::int32_t>(constant)};
    made.dst_reg = target & 0xf;
    return made;
}

bpf_insn load(Register target, int offset) {
    bpf_insn made = instruction(BPF_LDX | BPF_MEM | BPF_W, target, 0, offset);
    made.src_reg = context;
    return made;
}

bpf_insn compute(int operation, Register target, std::uint32_t constant) {
    return instruction(BPF_ALU | operation, target, constant);
}

bpf_insn skip_if(int comparison, Register value, std::uint32_t constant, int count = 0) {
    return instruction(BPF_JMP32 | comparison, value, constant, count);
}

void add_verdict(std::vector<bpf_insn>& code, bool allow) {
    code.push_back(compute(BPF_MOV, result, allow ? 1 : 0));
    code.push_back(instruction(BPF_JMP | BPF_EXIT, result, 0));
}

// Each rule loads its operands afresh. Were they kept in registers, the verifier would learn something
// new about them on every path, and could never merge two paths.
void add_rule(std::vector<bpf_insn>& code, const DevicePolicy::Rule& rule) {
    std::vector<std::size_t> jumps_to_next_rule;
    const auto require = [&](Register value, std::uint32_t expected) {
        jumps_to_next_rule.push_back(code.size());
        code.push_back(skip_if(BPF_JNE, value, expected));
    };
    const auto require_number = [&](int offset, std::optional<std::uint32_t> expected) {
        if (!expected) return;
        code.push_back(load(operand, offset));
        require(operand, *expected);
    };
    code.push_back(load(operand, offsetof(bpf_cgroup_dev_ctx, access_type)));
    code.push_back(compute(BPF_AND, operand, 0xffff));
    require(operand, rule.range.type == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR);
    require_number(offsetof(bpf_cgroup_dev_ctx, major), rule.range.major);
    require_number(offsetof(bpf_cgroup_dev_ctx, minor), rule.range.minor);
    if (rule.allow) {
        code.push_back(compute(BPF_AND, undecided, ~rule.range.access));
        require(undecided, 0);
    } else {
        code.push_back(skip_if(BPF_JSET, undecided, rule.range.access, 1));
        jumps_to_next_rule.push_back(code.size());
        code.push_back(instruction(BPF_JMP | BPF_JA, result, 0));
    }
    add_verdict(code, rule.allow);
    for (const std::size_t jump : jumps_to_next_rule)
        code[jump].off = static_cast<std::int16_t>(code.size() - jump - 1);
}

// The kernel wants every unused byte of the union to be zero.
bpf_attr blank_attributes() {
    bpf_attr attributes;
    std::memset(&attributes, 0, sizeof attributes);
    return attributes;
}

int bpf(bpf_cmd command, bpf_attr& attributes) {
    return static_cast<int>(::syscall(SYS_bpf, command, &attributes, sizeof attributes));
}

std::uint64_t address_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

Fd load_program(const std::vector<bpf_insn>& code) {
    bpf_attr attributes = blank_attributes();
    attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    attributes.insns = address_of(code.data());
    attributes.insn_cnt = static_cast<std::uint32_t>(code.size());
    attributes.license = address_of("");
    std::memcpy(attributes.prog_name, filter_name, sizeof filter_name);
    for (;;) {
        // The verifier gives way to a signal with EAGAIN.
        const int program = bpf(BPF_PROG_LOAD, attributes);
        if (program >= 0 || errno != EAGAIN) return Fd(check(program, "load the device filter"));
    }
}

bool is_ours(const Fd& program) {
    bpf_prog_info info{};
    bpf_attr attributes = blank_attributes();
    attributes.info.bpf_fd = program.get();
    attributes.info.info_len = sizeof info;
    attributes.info.info = address_of(&info);
    check(bpf(BPF_OBJ_GET_INFO_BY_FD, attributes), "inspect a device filter");
    return std::string_view(info.name) == filter_name;
}

std::vector<Fd> our_filters(const Fd& cgroup) {
    std::uint32_t ids[64];  // The most that a cgroup can have.
    bpf_attr query = blank_attributes();
    query.query.target_fd = cgroup.get();
    query.query.attach_type = BPF_CGROUP_DEVICE;
    query.query.prog_ids = address_of(ids);
    query.query.prog_cnt = std::size(ids);
    check(bpf(BPF_PROG_QUERY, query), "list the device filters");
    std::vector<Fd> filters;
    for (const std::uint32_t id : std::span(ids, query.query.prog_cnt)) {
        bpf_attr lookup = blank_attributes();
        lookup.prog_id = id;
        Fd program(check(bpf(BPF_PROG_GET_FD_BY_ID, lookup), "open a device filter"));
        if (is_ours(program)) filters.push_back(std::move(program));
    }
    return filters;
}

int change_attachment(bpf_cmd command, const Fd& cgroup, const Fd& program, std::uint32_t flags) {
    bpf_attr attributes = blank_attributes();
    attributes.target_fd = cgroup.get();
    attributes.attach_bpf_fd = program.get();
    attributes.attach_type = BPF_CGROUP_DEVICE;
    attributes.attach_flags = flags;
    return bpf(command, attributes);
}

}  // namespace

std::vector<bpf_insn> compile_device_filter(const DevicePolicy& policy) {
    std::vector code{load(undecided, offsetof(bpf_cgroup_dev_ctx, access_type)),
                     compute(BPF_RSH, undecided, 16)};
    for (auto rule = policy.rules.rbegin(); rule != policy.rules.rend(); ++rule) add_rule(code, *rule);
    add_verdict(code, policy.allow_by_default);
    return code;
}

void attach_device_filter(const DevicePolicy& policy, const std::string& folder) {
    const Fd cgroup = open_folder(folder);
    const std::vector<Fd> earlier = our_filters(cgroup);
    // All attached filters must agree, so meanwhile only what both the old and the new allow gets through.
    if (!policy.allow_by_default || !policy.rules.empty()) {
        const Fd program = load_program(compile_device_filter(policy));
        check(change_attachment(BPF_PROG_ATTACH, cgroup, program, BPF_F_ALLOW_MULTI),
              "attach a device filter to", folder);
    }
    for (const Fd& program : earlier) {
        check(change_attachment(BPF_PROG_DETACH, cgroup, program, 0), "detach a device filter from", folder);
    }
}

}  // namespace runcell::cgroup
