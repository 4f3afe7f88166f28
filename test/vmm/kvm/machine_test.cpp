// Whole machines whose guest is a few instructions. These need KVM on hardware, or test/lab/run.
#include "vmm/kvm/machine.h"

#include <optional>
#include <thread>

#include "base/file.h"
#include "snapshot/template_image.h"
#include "test/support/scratch.h"
#include "test/vmm/kvm/fixtures.h"
#include "test/vmm/kvm/guests.h"
#include "vmm/kvm/support.h"

namespace runcell::vmm::kvm {
namespace {

using test::FailsWith;
using testing::HasSubstr;
using namespace std::chrono_literals;
using namespace test::guests;

struct KvmMachine : testing::Test {
    void SetUp() override {
        try {
            open_kvm();
        } catch (const std::exception& cause) {
            GTEST_SKIP() << cause.what();
        }
    }

    void use_guest(const std::string& kernel) const { scratch.write("kernel", kernel); }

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

TEST_F(KvmMachine, AResetStopsItAndLeavesTheConsole) {
    use_guest(wait_for_device());
    device.setting = 1;
    config.cpus = 2;
    Machine machine(config, loop);
    run_to_stop(machine);
    EXPECT_THAT(stops, testing::ElementsAre("the guest reset the machine"));
    EXPECT_EQ(machine.console_tail(), "abc");
    EXPECT_THAT(machine.exits(), testing::AnyOf(4, 5));  // One more where a register's read is an exit.
    EXPECT_EQ(machine.descriptors().size(), 3);
    EXPECT_THAT([&] { machine.save(into_file); }, FailsWith("it has stopped"));
}

TEST_F(KvmMachine, ItGrowsAsTheGuestAsksAndStopsIfThatIsTooMuch) {
    use_guest(grow());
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
    use_guest(wait_for_device());
    config.confine_vcpu_thread = [] { fail("refused"); };
    Machine machine(config, loop);
    run_to_stop(machine);
    EXPECT_EQ(stops.front(), "confine a vCPU thread: refused");
    EXPECT_EQ(machine.console_tail(), "");
}

TEST_F(KvmMachine, ABrokenDeviceStopsItAndTheOwnerMayThenDestroyIt) {
    use_guest(start_device_without_queues());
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
    use_guest(start_device_without_queues());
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
    use_guest(wait_for_device());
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
    use_guest(wait_for_device());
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
    use_guest(halt());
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
