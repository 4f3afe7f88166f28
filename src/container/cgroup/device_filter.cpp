#include "container/cgroup/device_filter.h"

#include <cstddef>

#include "base/file.h"
#include "container/bpf.h"

namespace runcell::cgroup {
namespace {

namespace bpf = container::bpf;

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

bool is_ours(const Fd& program) {
    bpf_prog_info info{};
    bpf::call(BPF_OBJ_GET_INFO_BY_FD, "inspect a device filter", [&](bpf_attr& request) {
        request.info.bpf_fd = program.get();
        request.info.info_len = sizeof info;
        request.info.info = bpf::address_of(&info);
    });
    return std::string_view(info.name) == filter_name;
}

std::vector<Fd> our_filters(const Fd& cgroup) {
    std::uint32_t ids[64];  // The most that a cgroup can have.
    const bpf::Answer found = bpf::call(BPF_PROG_QUERY, "list the device filters", [&](bpf_attr& request) {
        request.query.target_fd = cgroup.get();
        request.query.attach_type = BPF_CGROUP_DEVICE;
        request.query.prog_ids = bpf::address_of(ids);
        request.query.prog_cnt = std::size(ids);
    });

    std::vector<Fd> filters;
    for (const std::uint32_t id : std::span(ids, found.attributes.query.prog_cnt)) {
        const auto by_id = [&](bpf_attr& request) { request.prog_id = id; };
        Fd program(bpf::call(BPF_PROG_GET_FD_BY_ID, "open a device filter", by_id).result);
        if (is_ours(program)) filters.push_back(std::move(program));
    }
    return filters;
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
        const Fd program = bpf::load(BPF_PROG_TYPE_CGROUP_DEVICE, filter_name, compile_device_filter(policy));
        bpf::attach(program, cgroup, BPF_CGROUP_DEVICE);
    }
    for (const Fd& program : earlier) bpf::detach(program, cgroup, BPF_CGROUP_DEVICE);
}

}  // namespace runcell::cgroup
