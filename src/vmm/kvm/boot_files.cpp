#include "vmm/kvm/boot_files.h"

#include "base/error.h"
#include "base/file.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {

// Engines would take the usual words for these two errors as being about the container's command.
Fd open_firmware(const std::string& path) try {
    return open_file(path, O_RDONLY);
} catch (const SystemError& error) {
    if (error.code() == ENOENT) fail("the file is missing");
    if (error.code() == EACCES) fail("this user may not read the file");
    throw;
}

Extent load_initrd(const std::string& path, std::uint64_t kernel_end, std::span<std::byte> memory) {
    return within("load initrd " + path, [&] {
        const Fd file = open_firmware(path);
        const Extent initrd{round_up(kernel_end, page_size),
                            static_cast<std::uint64_t>(status_of(file).st_size)};
        if (initrd.end() > memory.size())
            fail("it does not fit above the kernel in {} MiB of memory", memory.size() >> 20);
        copy_from_file(file, 0, memory.subspan(initrd.offset, initrd.size));
        return initrd;
    });
}

}  // namespace runcell::vmm::kvm
