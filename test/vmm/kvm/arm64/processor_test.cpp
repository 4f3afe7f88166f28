// On which hosts a saved guest can go on.
#include <linux/kvm.h>

#include "test/support/scratch.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/arm64/cpu_state.h"
#include "vmm/kvm/mapping.h"
#include "vmm/kvm/support.h"

namespace runcell::vmm::kvm::arm64 {
namespace {

using test::FailsWith;

TEST(Processor, MustBeAnArm64WithTheSameCounter) {
    const Fd unused;
    EXPECT_NO_THROW(arch::check_processor(unused, arch::describe_processor(unused)));
    EXPECT_THAT([&] { arch::check_processor(unused, std::string("\x20\0\0\0", 4)); },
                FailsWith("it was made on x86-64, and this is arm64"));
    EXPECT_THAT(
        [&] { arch::check_processor(unused, "arm64, with a counter of 1 Hz"); },
        FailsWith("it was made on arm64, with a counter of 1 Hz, and this is arm64, with a counter of"));
}

struct KvmVcpu : testing::Test {
    void SetUp() override {
        try {
            kvm = open_kvm();
        } catch (const std::exception& cause) {
            GTEST_SKIP() << cause.what();
        }
        saved = CpuState::capture(new_vcpu());
    }

    // Each in a VM of its own.
    const Fd& new_vcpu() {
        Vm& vm = vms.emplace_back(kvm, memory, ram.bytes().size(), 1);
        const Fd& vcpu = vm.add_vcpu().fd;
        initialize_vcpu(vm.fd(), vcpu, true);
        return vcpu;
    }

    static std::uint64_t& value_of(CpuState& state, std::uint64_t name) {
        const auto found = std::ranges::find(state.registers, name, &CpuState::Register::name);
        if (found == state.registers.end()) fail("KVM has no register {:#x}", name);
        return found->value[0];
    }

    static constexpr std::uint64_t model = ARM64_SYS_REG(3, 0, 0, 0, 0),
                                   processor_features = ARM64_SYS_REG(3, 0, 0, 4, 0),
                                   more_instructions = ARM64_SYS_REG(3, 0, 0, 6, 1);
    static constexpr std::uint64_t sve = 0xfULL << 32, pointer_authentication = 0xff000ff0;

    Fd kvm;
    Mapping ram = Mapping::for_guest(huge_page_size);
    virtio::GuestMemory memory = arch::place_memory(ram.bytes());
    std::deque<Vm> vms;
    CpuState saved;
};

TEST_F(KvmVcpu, HasNeitherSveNorKeysThatClonesWouldShare) {
    EXPECT_EQ(value_of(saved, processor_features) & sve, 0);
    EXPECT_EQ(value_of(saved, more_instructions) & pointer_authentication, 0);
}

TEST_F(KvmVcpu, CountsOnFromWhereItWasSaved) {
    constexpr std::uint64_t count = 1ULL << 50;
    value_of(saved, KVM_REG_ARM_TIMER_CNT) = count;
    const Fd& clone = new_vcpu();
    saved.restore(clone);
    CpuState later = CpuState::capture(clone);
    EXPECT_EQ(value_of(later, KVM_REG_ARM_TIMER_CNT) & ~((count >> 8) - 1), count);
}

TEST_F(KvmVcpu, RefusesAStateWithAFeatureThatItLacks) {
    constexpr std::uint64_t later_simd = 7ULL << 20;
    value_of(saved, processor_features) |= later_simd;
    EXPECT_THAT([&] { saved.restore(new_vcpu()); }, FailsWith("or lacks a feature"));
}

TEST_F(KvmVcpu, RefusesAStateFromAnotherModel) {
    value_of(saved, model) ^= 0x10;
    EXPECT_THAT([&] { saved.restore(new_vcpu()); }, FailsWith("is of another model"));
}

}  // namespace
}  // namespace runcell::vmm::kvm::arm64
