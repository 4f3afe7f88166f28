// Whole machines whose guest is a few instructions. These need KVM on hardware, or test/lab/run.
#include "vmm/kvm/machine.h"

#include <optional>
#include <thread>

#include "base/file.h"
#include "snapshot/template_image.h"
#include "test/support/scratch.h"
#include "test/vmm/kvm/fixtures.h"
#include "vmm/kvm/support.h"

namespace runcell::vmm::kvm {
namespace {

using test::FailsWith;
using testing::HasSubstr;
using namespace std::chrono_literals;
using namespace std::string_view_literals;

// Prints "a", waits until the first device's configuration is not zero, then prints "b" from a register
// and "c" from memory, and faults with no handler.
constexpr std::string_view wait_for_device =
    "\x66\xba\xf8\x03"              // mov $0x3f8, %dx
    "\xb3\x62"                      // mov $'b', %bl
    "\xc6\x05\x00\x00\x30\x00\x63"  // movb $'c', 0x300000
    "\xb0\x61\xee"                  // mov $'a', %al; out %al, %dx
    "\x80\x3d\x00\x01\x00\xd0\x00"  // 1: cmpb $0, 0xd0000100
    "\x74\xf7"                      // je 1b
    "\x88\xd8\xee"                  // mov %bl, %al; out %al, %dx
    "\xa0\x00\x00\x30\x00\xee"      // mov 0x300000, %al; out %al, %dx
    "\x0f\x0b"sv;                   // ud2

// Starts the first device with no queues, and resets it, for ever.
constexpr std::string_view start_device_without_queues =
    "\xbb\x00\x00\x00\xd0"          // mov $0xd0000000, %ebx
    "\xc7\x43\x24\x01\x00\x00\x00"  // movl $1, DRIVER_FEATURES_SEL(%ebx)
    "\xc7\x43\x20\x01\x00\x00\x00"  // movl $1, DRIVER_FEATURES(%ebx)
    "\xc7\x43\x70\x0b\x00\x00\x00"  // movl $FEATURES_OK, STATUS(%ebx)
    "\xc7\x43\x70\x0f\x00\x00\x00"  // movl $DRIVER_OK, STATUS(%ebx)
    "\xc7\x43\x70\x00\x00\x00\x00"  // movl $0, STATUS(%ebx)
    "\xeb\xdb"sv;                   // jmp to the second instruction

constexpr std::string_view halt = "\xf4";

struct KvmMachine : testing::Test {
    void SetUp() override {
        try {
            open_kvm();
        } catch (const std::exception& cause) {
            GTEST_SKIP() << cause.what();
        }
    }

    void use_guest(std::string_view code) const {
        test::TinyKernel kernel;
        code.copy(kernel.code, sizeof kernel.code);
        scratch.write("kernel", encode(kernel));
    }

    void run_until(const std::function<bool()>& done) {
        while (!done()) loop.run_once(1ms);
    }

    void run_to_stop(Machine& machine) {
        stops.clear();
        machine.start();
        run_until([&] { return !stops.empty(); });
    }

    SavedMachine saved() const { return snapshot::load_template(file, config.memory_bytes); }

    const Machine::Sink into_file = [this](const auto&... parts) {
        snapshot::write_template(file, parts...);
    };
    test::Scratch scratch;
    Fd file = open_file(scratch / "saved", O_RDWR | O_CREAT, 0600);
    EventLoop loop;
    test::FakeDevice device;
    std::vector<std::string> stops;
    MachineConfig config{.kernel = scratch / "kernel",
                         .memory_bytes = 8 << 20,
                         .devices = {&device},
                         .on_stop = [this](const std::string& reason) { stops.push_back(reason); }};
};

TEST_F(KvmMachine, ATripleFaultStopsItAndLeavesTheConsole) {
    use_guest(wait_for_device);
    device.setting = 1;
    config.cpus = 2;
    Machine machine(config, loop);
    run_to_stop(machine);
    EXPECT_THAT(stops, testing::ElementsAre("the guest reset the machine"));
    EXPECT_EQ(machine.console_tail(), "abc");
    EXPECT_EQ(machine.exits(), 4);
    EXPECT_EQ(machine.descriptors().size(), 3);
    EXPECT_THAT([&] { machine.save(into_file); }, FailsWith("it has stopped"));
}

TEST_F(KvmMachine, ItGrowsAsTheGuestAsksAndStopsIfThatIsTooMuch) {
    use_guest(
        "\xbb\x00\xf0\xff\xcf"          // mov $0xcffff000, %ebx
        "\xc7\x03\x02\x00\x00\x00"      // movl $2, CPUS(%ebx)
        "\xc7\x43\x04\x00\x01\x00\x00"  // movl $256, MEMORY_MIB(%ebx)
        "\xc6\x05\x00\x00\x00\x0f\x61"  // movb $'a', 0xf000000
        "\xa0\x00\x00\x00\x0f"          // mov 0xf000000, %al
        "\x66\xba\xf8\x03\xee"          // mov $0x3f8, %dx; out %al, %dx
        "\xc7\x03\x05\x00\x00\x00"sv);  // movl $5, CPUS(%ebx)
    config.memory_bytes = 512 << 20;
    config.cpus = 4;
    config.grows = true;
    Machine machine(config, loop);
    EXPECT_EQ(machine.descriptors().size(), 2);
    run_to_stop(machine);
    EXPECT_EQ(machine.console_tail(), "a");
    EXPECT_EQ(machine.descriptors().size(), 3);
    EXPECT_THAT(stops, testing::ElementsAre("the guest asked for 5 vCPUs, and may have 4"));
}

TEST_F(KvmMachine, NoInstructionRunsOnAThreadThatCannotBeConfined) {
    use_guest(wait_for_device);
    config.confine_vcpu_thread = [] { fail("refused"); };
    Machine machine(config, loop);
    run_to_stop(machine);
    EXPECT_EQ(stops.front(), "confine a vCPU thread: refused");
    EXPECT_EQ(machine.console_tail(), "");
}

TEST_F(KvmMachine, ABrokenDeviceStopsItAndTheOwnerMayThenDestroyIt) {
    use_guest(start_device_without_queues);
    std::optional<Machine> machine;
    config.on_stop = [&](const std::string& reason) {
        machine.reset();
        stops.push_back(reason);
    };
    run_to_stop(machine.emplace(config, loop));
    EXPECT_THAT(stops.front(), HasSubstr("left out queue 0"));
}

TEST_F(KvmMachine, ItCanBeSavedAndDestroyedWhileAVcpuWaitsForTheLoop) {
    struct : test::FakeDevice {
        void activate(const virtio::Activation& /*activation*/) override { history += '+'; }
    } lenient;
    use_guest(start_device_without_queues);
    config.devices = {&lenient};
    {
        Machine machine(config, loop);
        machine.start();
        while (lenient.history.size() < 6) {
            std::this_thread::sleep_for(1ms);  // The loop never runs.
            machine.save(into_file);
        }
    }
    EXPECT_THAT(lenient.history, testing::MatchesRegex("(\\+-)+"));
}

TEST_F(KvmMachine, ClonesGoOnFromWhereItWasSaved) {
    use_guest(wait_for_device);
    {
        Machine machine(config, loop);
        machine.start();
        run_until([&] { return machine.console_tail() == "a"; });
        EXPECT_FALSE(machine.save_if_idle(into_file));
        machine.save(into_file);
    }
    device.setting = 1;
    for (int count = 0; count < 2; ++count) {
        Machine clone(config, loop, saved());
        run_to_stop(clone);
        EXPECT_EQ(clone.console_tail(), "bc");
    }
}

TEST_F(KvmMachine, ItGetsBackItsOwnDevicesFromAReleaseThatHasMore) {
    struct : test::FakeDevice {
        virtio::Description describe() const override { return {.type = 99, .queues = 1, .queue_size = 8}; }
    } newer;
    use_guest(wait_for_device);
    {
        Machine machine(config, loop);
        machine.start();
        run_until([&] { return machine.console_tail() == "a"; });
        machine.save(into_file);
    }
    device.setting = 1;
    config.devices = {&newer, &device};
    {
        Machine clone(config, loop, saved());
        run_to_stop(clone);
        EXPECT_EQ(clone.console_tail(), "bc");
    }
    config.devices = {&newer};
    EXPECT_THAT([&] { const Machine clone(config, loop, saved()); }, FailsWith("which this release lacks"));
}

TEST_F(KvmMachine, AnIdleOneIsSavedAndFitsOnlyTheSameConfiguration) {
    use_guest(halt);
    Machine machine(config, loop);
    machine.start();
    run_until([&] { return machine.save_if_idle(into_file); });

    const auto restore = [&] { const Machine clone(config, loop, saved()); };
    restore();
    config.cpus = 2;
    EXPECT_THAT(restore, FailsWith("restore a machine: it has 1 vCPUs, not 2"));
    config.devices = {};
    EXPECT_THAT(restore, FailsWith("it has 2 devices, not 1"));
}

}  // namespace
}  // namespace runcell::vmm::kvm
