#include "vmm/kvm/x86/boot.h"

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "vmm/kvm/mapping.h"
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

// Engines would take the usual words for these two errors as being about the container's command.
Fd open_firmware(const std::string& path) try {
    return open_file(path, O_RDONLY);
} catch (const SystemError& error) {
    if (error.code() == ENOENT) fail("the file is missing");
    if (error.code() == EACCES) fail("this user may not read the file");
    throw;
}

Module load_initrd(const Fd& file, std::uint64_t kernel_end, std::span<std::byte> low_memory) {
    // Right behind the kernel, where it shares a huge page that the host must clear anyway.
    const Module initrd{.address = (kernel_end + page_size - 1) / page_size * page_size,
                        .size = static_cast<std::uint64_t>(status_of(file).st_size)};
    if (initrd.address + initrd.size > low_memory.size()) {
        fail("it does not fit above the kernel in {} MiB of memory", low_memory.size() >> 20);
    }
    copy_from_file(file, 0, low_memory.subspan(initrd.address, initrd.size));
    return initrd;
}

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
        data.initrd = within("load initrd " + request.initrd, [&] {
            return load_initrd(open_firmware(request.initrd), kernel.end, memory.regions().front().bytes);
        });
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
