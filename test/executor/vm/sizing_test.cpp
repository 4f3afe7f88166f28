#include "executor/vm/plan/budget.h"
#include "test/support/scratch.h"

namespace runcell::executor::vm {
namespace {

using protocol::MachineOffer;
using test::FailsWith;

constexpr std::uint64_t gibibyte = 1024 * mebibyte;
constexpr HostSize host{16 * gibibyte + 4096, 8};

oci::Spec limited_to(std::uint64_t mib, Annotations annotations = {}) {
    oci::Spec spec{.annotations = std::move(annotations)};
    spec.resources.memory.limit = mib * mebibyte;
    return spec;
}

MachineOffer offer_of(const oci::Spec& spec, const VmSettings& settings = {},
                      unsigned allowed_cpus = host.cpus) {
    return offer_for(spec, settings, size_for(spec, settings, host), {host.memory_bytes, allowed_cpus});
}

std::int64_t host_limit_mib(const oci::Spec& spec, const VmSize& size, std::uint64_t taken_mib = 0) {
    const Budget budget = budget_for(Accelerator::kvm, size, memory_limit(spec.resources), taken_mib);
    return host_resources(spec.resources, budget).memory.limit.value() >> 20;
}

TEST(VmSize, IsTheHostsWhateverTheLimits) {
    const MachineOffer whole{host.memory_bytes, host.memory_bytes, 8, 8};
    EXPECT_EQ(offer_of({}), whole);
    EXPECT_EQ(offer_of(limited_to(64)), whole);
    EXPECT_EQ(offer_of(limited_to(1 << 30)), whole);
    EXPECT_EQ(offer_of({.resources = {.cpu = {.quota = 100'000'000}}}), whole);
}

TEST(VmSize, RefusesALimitBeyondItOnlyIfItCannotGrow) {
    const oci::Resources large = limited_to(1024).resources;
    EXPECT_THAT([&] { check_fits(large, {256, 1, false}, std::nullopt); }, FailsWith("it needs a VM of"));
    EXPECT_NO_THROW(check_fits(large, {256, 1, true}, std::nullopt));
}

TEST(VmSize, HasOnlyTheProcessorsOnWhichTheContainerMayRun) {
    EXPECT_EQ(offer_of({}, {}, 3).most_cpus, 3U);
    EXPECT_EQ(offer_of({.resources = {.cpu = {.cpus = "0,5"}}}, {.cpus = 16}, 2).most_cpus, 2U);
    EXPECT_EQ(offer_of({}, {.cpus = 16}).most_cpus, 16U);
}

TEST(VmSize, OfTheConfigurationIsOnlyTheUsualOne) {
    EXPECT_EQ(offer_of({}, {.memory_mib = 512, .cpus = 2}),
              (MachineOffer{512 * mebibyte, host.memory_bytes, 2, 8}));
}

TEST(VmSize, OfAnAnnotationMayExceedTheHostsButNotTheOperatorsBounds) {
    const oci::Spec large{.annotations = {{"runcell.memory-mib", "262144"}, {"runcell.cpus", "128"}}};
    EXPECT_EQ(offer_of(large), (MachineOffer{256 * gibibyte, 256 * gibibyte, 128, 128}));
    EXPECT_THAT([&] { offer_of(large, {.max_cpus = 64}); },
                FailsWith("runcell.cpus: expected a number from 1 to 64"));
    EXPECT_THAT([&] { offer_of(large, {.max_memory_mib = 4096}); }, FailsWith("from 128 to 4096"));
    EXPECT_EQ(offer_of({}, {.max_memory_mib = 4096, .max_cpus = 2}),
              (MachineOffer{4 * gibibyte, 4 * gibibyte, 2, 2}));
}

TEST(VmSize, OfAHugeHostIsTheMostThatAMachineCanHave) {
    const VmSize size = size_for({}, {}, {4096 * gibibyte, 512});
    EXPECT_EQ(size.cpus, 255U);
    EXPECT_EQ(size.memory_mib, 984 * 1024);
    EXPECT_LE(size.ram_bytes(), 1000 * gibibyte);
}

TEST(Budget, FollowsTheLimitAndWhatWasTakenButNoAnnotationOfMemory) {
    const auto limit_mib = [](const oci::Spec& spec, std::uint64_t taken_mib = 0) {
        return host_limit_mib(spec, size_for(spec, {}, host), taken_mib);
    };
    EXPECT_EQ(limit_mib(limited_to(512)), 512 + 96 + 18 + 7);
    EXPECT_EQ(limit_mib(limited_to(512, {{"runcell.memory-mib", "262144"}})), 512 + 96 + 18 + 7);
    EXPECT_EQ(limit_mib(limited_to(512), 4096), 512 + 96 + 128 + 7);
}

TEST(FixedSize, HoldsTheLimitAndTheGuestsKernel) {
    const auto mib_of = [](const oci::Spec& spec) { return fixed_size_for(spec, {}, host).memory_mib; };
    EXPECT_EQ(mib_of({}), 2048);
    EXPECT_EQ(mib_of(limited_to(63)), 128);
    EXPECT_EQ(mib_of(limited_to(64)), 256);
    EXPECT_EQ(mib_of(limited_to(1 << 30)), 32768);
}

TEST(FixedSize, HasTheProcessorsThatTheLimitsCanUse) {
    const auto cpus_of = [](const oci::Cpu& cpu) {
        return fixed_size_for({.resources = {.cpu = cpu}}, {}, host).cpus;
    };
    EXPECT_EQ(cpus_of({}), 1U);
    EXPECT_EQ(cpus_of({.quota = 250'000}), 3U);
    EXPECT_EQ(cpus_of({.quota = 250'000, .cpus = "0,5"}), 2U);
    EXPECT_EQ(cpus_of({.quota = 100'000'000}), 8U);
}

TEST(FixedSize, OfAPodComesFromItsTotalsWhichLimitNothingOnTheHost) {
    const oci::Spec sandbox{.annotations = {{"io.kubernetes.cri.sandbox-memory", "268435456"}}};
    const VmSize size = fixed_size_for(sandbox, {}, host);
    EXPECT_EQ(size.memory_mib, 512);
    EXPECT_EQ(pod_memory_limit(sandbox), 256 * mebibyte);
    EXPECT_FALSE(host_resources(sandbox.resources, {Accelerator::kvm, size, 512}).memory.limit);
}

TEST(FixedSize, OfAnAnnotationAddsOnlyAFixedAmountToTheHostsLimit) {
    const auto limit_mib = [](const oci::Spec& spec) {
        return host_limit_mib(spec, fixed_size_for(spec, {}, host));
    };
    EXPECT_EQ(limit_mib(limited_to(32)), 32 + 96 + 4);
    EXPECT_EQ(limit_mib(limited_to(32, {{"runcell.memory-mib", "4096"}})), 32 + 96 + 128);
    EXPECT_THAT(
        [&] {
            limit_mib(limited_to(32, {{"runcell.memory-mib", "4097"}}));
        },
        FailsWith("at most 4096"));
}

}  // namespace
}  // namespace runcell::executor::vm
