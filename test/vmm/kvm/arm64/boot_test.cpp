// What a guest finds when it starts: its kernel, its device tree and the host's models of processor.
#include "base/file.h"
#include "test/support/scratch.h"
#include "test/vmm/kvm/guests.h"
#include "vmm/growth.h"
#include "vmm/kvm/arm64/device_tree.h"
#include "vmm/kvm/arm64/host_models.h"
#include "vmm/kvm/arm64/kernel_image.h"

extern "C" {
#include <libfdt.h>
}

namespace runcell::vmm::kvm::arm64 {
namespace {

using test::FailsWith;
using testing::ElementsAre;

// Of the bytes of an Image's header.
constexpr std::size_t text_offset = 8, image_size = 16, flags = 24, magic = 56;

struct KernelImage : testing::Test {
    Extent load(const std::string& image) {
        scratch.write("Image", image);
        return load_kernel_image(open_file(scratch / "Image", O_RDONLY), memory);
    }

    static std::string with(std::size_t place, char byte) {
        return test::guests::halt().replace(place, 1, 1, byte);
    }

    test::Scratch scratch;
    std::vector<std::byte> memory = std::vector<std::byte>(1 << 20);
};

TEST_F(KernelImage, LiesWhereItsHeaderSaysAndTakesRoomBeyondTheFile) {
    std::string image = with(text_offset + 2, 8);
    image[image_size + 2] = 1;
    const Extent taken = load(image);
    EXPECT_EQ(taken.offset, 0x80000);
    EXPECT_EQ(taken.size, 0x11000);
    EXPECT_EQ(std::string(reinterpret_cast<const char*>(&memory[taken.offset]), image.size()), image);
}

TEST_F(KernelImage, IsRefusedWithTheReasonIfItDoesNotSuit) {
    const auto expect_refusal = [&](const std::string& image, const char* reason) {
        EXPECT_THAT([&] { load(image); }, FailsWith(reason));
    };
    expect_refusal("", "not an uncompressed arm64 Image");
    expect_refusal(with(magic, 0), "not an uncompressed arm64 Image");
    expect_refusal(with(flags, 3), "must be little-endian");
    expect_refusal(with(flags, 6), "with pages of 4 KiB");
    expect_refusal(with(image_size + 1, 1), "longer than its header says");
    expect_refusal(with(image_size + 2, 0x10), "does not fit in 1 MiB");
    expect_refusal(with(text_offset + 7, -1), "does not fit in 1 MiB");
}

struct DeviceTree : testing::Test {
    void write() {
        write_device_tree(machine, std::as_writable_bytes(std::span(room)));
        ASSERT_EQ(::fdt_check_full(room.data(), std::span(room).size_bytes()), 0);
    }

    std::span<const char> property(const std::string& node, const char* name) const {
        int size = 0;
        const void* value =
            ::fdt_getprop(room.data(), ::fdt_path_offset(room.data(), node.c_str()), name, &size);
        return {static_cast<const char*>(value), static_cast<std::size_t>(std::max(size, 0))};
    }

    std::vector<std::uint32_t> cells(const std::string& node, const char* name) const {
        std::vector<std::uint32_t> values;
        for (auto rest = property(node, name); !rest.empty(); rest = rest.subspan(sizeof(fdt32_t)))
            values.push_back(::fdt32_ld(reinterpret_cast<const fdt32_t*>(rest.data())));
        return values;
    }

    Description machine{.memory_size = 5ULL << 30,
                        .cpus = 1,
                        .gic_version = 3,
                        .devices = 2,
                        .arguments = "quiet",
                        .initrd = {0x200000, 7}};
    std::vector<std::uint64_t> room = std::vector<std::uint64_t>(1 << 16);
};

TEST_F(DeviceTree, LeadsToTheArgumentsTheInitrdTheMemoryAndTheDevices) {
    write();
    EXPECT_STREQ(property("/chosen", "bootargs").data(), "quiet");
    EXPECT_THAT(cells("/chosen", "linux,initrd-start"), ElementsAre(0, 0x40200000));
    EXPECT_THAT(cells("/chosen", "linux,initrd-end"), ElementsAre(0, 0x40200007));
    EXPECT_THAT(cells("/memory", "reg"), ElementsAre(0, 0x40000000, 1, 0x40000000));
    EXPECT_THAT(cells("/virtio@a001000", "interrupts"), ElementsAre(0, 1, 1));
    EXPECT_THAT(cells("/virtio@a002000", "interrupts"), ElementsAre());
}

TEST_F(DeviceTree, NumbersCpusAsKvmDoesAndGivesEachARedistributor) {
    machine.cpus = most_cpus;
    write();
    EXPECT_THAT(cells("/cpus/cpu@f", "reg"), ElementsAre(0xf));
    EXPECT_THAT(cells("/cpus/cpu@100", "reg"), ElementsAre(0x100));
    EXPECT_THAT(cells("/cpus/cpu-map/cluster0/core16", "cpu"),
                ElementsAre(cells("/cpus/cpu@100", "phandle").at(0)));
    EXPECT_THAT(cells("/interrupt-controller", "reg"),
                ElementsAre(0, 0x8000000, 0, 0x10000, 0, 0x10000000, 0, most_cpus * 0x20000));
}

TEST_F(DeviceTree, GivesEachBootAnotherSeed) {
    write();
    const std::vector<std::uint32_t> first = cells("/chosen", "rng-seed");
    write();
    EXPECT_EQ(first.size(), 8);
    EXPECT_NE(cells("/chosen", "rng-seed"), first);
}

TEST_F(DeviceTree, IsRefusedIfItHasNoRoom) {
    room.resize(16);
    EXPECT_THAT([&] { write(); }, FailsWith("write the device tree: FDT_ERR_NOSPACE"));
}

TEST(HostModels, AreNamedOnceEachAndOnlyIfTheyDiffer) {
    const test::Scratch cpus;
    const auto add = [&](const std::string& cpu, const std::string& model) {
        make_folders(cpus / cpu + "/regs/identification", 0755);
        cpus.write(cpu + "/regs/identification/midr_el1", model + '\n');
    };
    add("cpu0", "0x00000000412fd050");
    add("cpu1", "0x00000000412fd050");
    make_folders(cpus / "cpu2", 0755);
    cpus.write("online", "0-1\n");
    EXPECT_EQ(name_host_models(cpus.path()), "");
    add("cpu10", "0x00000000414fd0b0");
    EXPECT_EQ(name_host_models(cpus.path()), " host_models=0x00000000412fd050,0x00000000414fd0b0");
}

}  // namespace
}  // namespace runcell::vmm::kvm::arm64
