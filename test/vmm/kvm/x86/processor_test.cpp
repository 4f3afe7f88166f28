// What a guest is told of the host's processor, and on which others it can go on.
#include "test/support/scratch.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/msrs.h"

namespace runcell::vmm::kvm::x86 {
namespace {

using test::FailsWith;
using testing::ElementsAre;

constexpr std::uint32_t tile_config = 1 << 17, tile_data = 1 << 18;

// Sapphire Rapids, with the AMX features of its successor. KVM offers `tiles` beside x87, SSE, AVX, AVX-512
// and PKRU.
Cpuid host_with_amx(std::uint32_t tiles) {
    Cpuid cpuid = {{.function = 0, .eax = 0x1f, .ebx = 0x756e6547},
                   {.function = 7, .eax = 1, .ebx = 0xf1bf07ab, .edx = 0xafc14410},
                   {.function = 7, .index = 1, .eax = 0x201c30, .edx = 0x100},
                   {.function = 0xd, .eax = 0x2e7 | tiles, .ebx = 0xb00, .ecx = 0xb00},
                   {.function = 0xd, .index = 1, .eax = 0x1f},
                   {.function = 0xd, .index = 2, .eax = 0x100, .ebx = 0x240},
                   {.function = 0x1d, .eax = 1},
                   {.function = 0x1d, .index = 1, .eax = 0x4002000, .ebx = 0x80040, .ecx = 0x10},
                   {.function = 0x1e, .ebx = 0x4010}};
    if ((tiles & tile_config) != 0)
        cpuid.push_back({.function = 0xd, .index = 17, .eax = 0x40, .ebx = 0xac0, .ecx = 2});
    if ((tiles & tile_data) != 0)
        cpuid.push_back({.function = 0xd, .index = 18, .eax = 0x2000, .ebx = 0xb00, .ecx = 6});
    return cpuid;
}

// Linux 5.17 to 6.3 offers the first alone, which XSETBV refuses.
TEST(Processor, AGuestSeesNothingOfAmx) {
    for (const std::uint32_t tiles : {tile_config, tile_config | tile_data, 0U}) {
        std::vector<std::vector<std::uint32_t>> seen;
        for (const kvm_cpuid_entry2& entry : guest_cpuid(host_with_amx(tiles), 0, 1)) {
            if (entry.function != 0 && entry.function != 0xb)
                seen.push_back({entry.function, entry.index, entry.eax, entry.edx});
        }
        EXPECT_THAT(seen, ElementsAre(ElementsAre(7, 0, 1, 0xac814410), ElementsAre(7, 1, 0x1c30, 0),
                                      ElementsAre(0xd, 0, 0x2e7, 0), ElementsAre(0xd, 1, 0x1f, 0),
                                      ElementsAre(0xd, 2, 0x100, 0)));
    }
}

TEST(Processor, SuitsAnEarlierGuestThatWasToldOfAmx) {
    EXPECT_NO_THROW(check_covers(guest_cpuid(host_with_amx(0), 0, 1), host_with_amx(0)));
}

TEST(Processor, MustNotBeAnArm64) {
    EXPECT_THAT([] { arch::check_processor(Fd(), "arm64, with a counter of 25000000 Hz"); },
                FailsWith("it was made on arm64, and this is x86-64"));
}

TEST(Processor, MustHaveEveryFeatureThatTheGuestSaw) {
    const Cpuid fewer = {{.function = 7, .ebx = 0b01}}, more = {{.function = 7, .ebx = 0b11}};
    EXPECT_NO_THROW(check_covers(more, fewer));
    EXPECT_THAT([&] { check_covers(fewer, more); }, FailsWith("lacks the features 0x2 of CPUID leaf 0x7.0"));
    const Cpuid amd = {{.function = 0, .ebx = 0x68747541, .ecx = 0x444d4163, .edx = 0x69746e65}};
    EXPECT_THAT([&] { check_covers(amd, {}); }, FailsWith("another maker"));
}

TEST(Processor, MayHaveNoFlawThatTheGuestDidNotSee) {
    constexpr std::uint64_t no_meltdown = 1 << 0, rsba = 1 << 2, skip_l1d_flush = 1 << 3, no_mds = 1 << 5;
    const auto move = [](std::uint64_t from, std::uint64_t to) {
        check_no_new_flaws(
            {{.index = msr::arch_capabilities, .data = to}},
            {{.index = msr::tsc, .data = ~0ULL}, {.index = msr::arch_capabilities, .data = from}});
    };
    EXPECT_NO_THROW(move(no_meltdown | rsba | skip_l1d_flush, no_meltdown | no_mds));
    EXPECT_THAT([&] { move(no_meltdown | no_mds, no_meltdown); },
                FailsWith("bits 0x20 of ARCH_CAPABILITIES"));
    EXPECT_THAT([&] { move(no_mds, no_mds | rsba); }, FailsWith("bits 0x4 of ARCH_CAPABILITIES"));
    EXPECT_NO_THROW(check_no_new_flaws({}, {}));
}

}  // namespace
}  // namespace runcell::vmm::kvm::x86
