#include "vmm/kvm/x86/boot.h"

#include <cstring>

#include "base/error.h"
#include "vmm/kvm/boot_files.h"
#include "vmm/kvm/x86/kernel_image.h"
#include "vmm/kvm/x86/layout.h"
#include "vmm/kvm/x86/mp_table.h"

namespace runcell::vmm::kvm::x86 {
namespace {

// These three are defined in Linux's include/xen/interface/hvm/start_info.h.
struct StartInfo {
    std::uint32_t magic = 0x336ec578;
    std::uint32_t version = 1;
    std::uint32_t flags = 0;
    std::uint32_t module_count = 0;
    std::uint64_t modules = 0;
    std::uint64_t arguments = 0;
    std::uint64_t acpi_root = 0;
    std::uint64_t ranges = 0;
    std::uint32_t range_count = 0;
    std::uint32_t reserved = 0;
};

struct Module {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    std::uint64_t arguments = 0;
    std::uint64_t reserved = 0;
};

struct RamRange {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    std::uint32_t type = 1;
    std::uint32_t reserved = 0;
};

struct BootData {
    StartInfo info;
    Module initrd;
    RamRange ranges[3];
    char arguments[2048] = {};  // Linux reads no more.
};

void describe_memory(const virtio::GuestMemory& memory, BootData& data) {
    data.info.ranges = boot_data_address + offsetof(BootData, ranges);
    data.ranges[data.info.range_count++] = {.address = 0, .size = conventional_memory_end};
    for (const auto& [address, bytes] : memory.regions()) {
        const std::uint64_t start = std::max(address, extended_memory_start);
        data.ranges[data.info.range_count++] = {.address = start, .size = address + bytes.size() - start};
    }
}

}  // namespace

EntryPoint load_linux(const virtio::GuestMemory& memory, const BootRequest& request) {
    const LoadedKernel kernel = within("load kernel " + request.kernel, [&] {
        return load_kernel_image(open_firmware(request.kernel), memory);
    });

    BootData data;
    if (!request.initrd.empty()) {
        const Extent initrd = load_initrd(request.initrd, kernel.end, memory.regions().front().bytes);
        data.initrd = {.address = initrd.offset, .size = initrd.size};
        data.info.modules = boot_data_address + offsetof(BootData, initrd);
        data.info.module_count = 1;
    }
    if (request.arguments.size() >= sizeof data.arguments) fail("the kernel's arguments are too long");
    request.arguments.copy(data.arguments, request.arguments.size());
    data.info.arguments = boot_data_address + offsetof(BootData, arguments);
    describe_memory(memory, data);

    std::memcpy(memory.slice(boot_data_address, sizeof data).data(), &data, sizeof data);
    write_mp_table(memory, request.cpus);
    return {.address = kernel.entry, .start_info = boot_data_address};
}

}  // namespace runcell::vmm::kvm::x86
