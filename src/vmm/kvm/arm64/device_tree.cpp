#include "vmm/kvm/arm64/device_tree.h"

#include <linux/kvm.h>

#include <array>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/arm64/layout.h"

extern "C" {
#include <libfdt.h>
}

namespace runcell::vmm::kvm::arm64 {
namespace {

constexpr std::uint32_t gic_handle = 1, first_cpu_handle = 2;

// The cells of an interrupt.
constexpr std::uint32_t shared = 0, per_cpu = 1, rising_edge = 1, high_level = 4;

class Tree {
public:
    explicit Tree(std::span<std::byte> room) : tree_(room.data()) {
        expect(::fdt_create(tree_, static_cast<int>(room.size())));
        expect(::fdt_finish_reservemap(tree_));
    }

    void node(const std::string& name, const auto& fill) {
        expect(::fdt_begin_node(tree_, name.c_str()));
        fill();
        expect(::fdt_end_node(tree_));
    }

    void bytes(const char* name, const auto& values) {
        expect(::fdt_property(tree_, name, values.data(), static_cast<int>(std::span(values).size_bytes())));
    }

    void text(const char* name, const std::string& value) { bytes(name, value + '\0'); }

    void cells(const char* name, std::vector<std::uint32_t> values) {
        for (std::uint32_t& value : values) value = ::cpu_to_fdt32(value);
        bytes(name, values);
    }

    void addresses(const char* name, std::vector<std::uint64_t> values) {
        for (std::uint64_t& value : values) value = ::cpu_to_fdt64(value);
        bytes(name, values);
    }

    void flag(const char* name) { bytes(name, std::string()); }
    void finish() { expect(::fdt_finish(tree_)); }

private:
    static void expect(int result) {
        if (result < 0) fail("write the device tree: {}", ::fdt_strerror(result));
    }

    void* tree_;
};

void describe_cpus(Tree& tree, unsigned cpus) {
    tree.cells("#address-cells", {1});
    tree.cells("#size-cells", {0});
    for (unsigned cpu = 0; cpu < cpus; ++cpu) {
        tree.node(format("cpu@{:x}", affinity_of(cpu)), [&] {
            tree.text("device_type", "cpu");
            tree.text("compatible", "arm,armv8");
            tree.text("enable-method", "psci");
            tree.cells("reg", {affinity_of(cpu)});
            tree.cells("phandle", {first_cpu_handle + cpu});
        });
    }
    // One package, with one thread to a core.
    tree.node("cpu-map", [&] {
        tree.node("cluster0", [&] {
            for (unsigned cpu = 0; cpu < cpus; ++cpu)
                tree.node(format("core{}", cpu), [&] { tree.cells("cpu", {first_cpu_handle + cpu}); });
        });
    });
}

void describe_gic(Tree& tree, const Description& machine) {
    tree.flag("interrupt-controller");
    tree.cells("#interrupt-cells", {3});
    tree.cells("phandle", {gic_handle});
    if (machine.gic_version == 3) {
        tree.text("compatible", "arm,gic-v3");
        tree.addresses("reg", {distributor_address, 0x10000, redistributors_address,
                               std::uint64_t{0x20000} * machine.cpus});
    } else {
        tree.text("compatible", "arm,cortex-a15-gic");
        tree.addresses(
            "reg", {distributor_address, KVM_VGIC_V2_DIST_SIZE, cpu_interface_address, KVM_VGIC_V2_CPU_SIZE});
    }
}

void describe_choices(Tree& tree, const Description& machine) {
    tree.text("bootargs", machine.arguments);
    tree.bytes("rng-seed", random_value<std::array<std::byte, 32>>());
    if (machine.initrd.size == 0) return;
    tree.addresses("linux,initrd-start", {ram_address + machine.initrd.offset});
    tree.addresses("linux,initrd-end", {ram_address + machine.initrd.end()});
}

void describe_device(Tree& tree, std::uint32_t index) {
    tree.text("compatible", "virtio,mmio");
    tree.addresses("reg", {arch::virtio_layout.address_of(index), arch::VirtioLayout::stride});
    tree.cells("interrupts", {shared, index, rising_edge});
    tree.flag("dma-coherent");
}

}  // namespace

void write_device_tree(const Description& machine, std::span<std::byte> room) {
    Tree tree(room);
    tree.node("", [&] {
        tree.text("compatible", "linux,dummy-virt");
        tree.cells("#address-cells", {2});
        tree.cells("#size-cells", {2});
        tree.cells("interrupt-parent", {gic_handle});
        tree.node("chosen", [&] { describe_choices(tree, machine); });
        tree.node("cpus", [&] { describe_cpus(tree, machine.cpus); });
        tree.node(format("memory@{:x}", ram_address), [&] {
            tree.text("device_type", "memory");
            tree.addresses("reg", {ram_address, machine.memory_size});
        });
        tree.node(format("interrupt-controller@{:x}", distributor_address),
                  [&] { describe_gic(tree, machine); });
        tree.node("psci", [&] {
            tree.text("compatible", "arm,psci-0.2");
            tree.text("method", "hvc");
        });
        tree.node("timer", [&] {
            tree.text("compatible", "arm,armv8-timer");
            tree.flag("always-on");
            // Secure, physical, virtual and the hypervisor's, on the lines that KVM gives them.
            tree.cells("interrupts", {per_cpu, 13, high_level, per_cpu, 14, high_level, per_cpu, 11,
                                      high_level, per_cpu, 10, high_level});
        });
        for (std::uint32_t index = 0; index < machine.devices; ++index)
            tree.node(format("virtio@{:x}", arch::virtio_layout.address_of(index)),
                      [&] { describe_device(tree, index); });
    });
    tree.finish();
}

}  // namespace runcell::vmm::kvm::arm64
