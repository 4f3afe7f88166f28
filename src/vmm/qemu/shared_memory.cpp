#include "vmm/qemu/shared_memory.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::vmm::qemu {
namespace {

// Touching a page beyond the end of the file, or a huge page that cannot be had, raises SIGBUS.
void check_backing(const vhost_user::Region& region, const Fd& file) {
    const int seals = ::fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) fail("guest RAM is not sealed against shrinking");

    struct statfs file_system {};
    check(::fstatfs(file.get(), &file_system), "inspect guest RAM");
    if (file_system.f_type != TMPFS_MAGIC) fail("guest RAM is not ordinary memory");

    const std::uint64_t size = status_of(file).st_size;
    if (region.file_offset > size || region.size > size - region.file_offset) {
        fail("guest RAM at {:#x} reaches beyond its file", region.guest_address);
    }
}

}  // namespace

SharedMemory::SharedMemory(std::vector<vhost_user::Region> regions, const std::vector<Fd>& files,
                           std::uint64_t size_limit)
    : regions_(std::move(regions)) {
    if (files.size() != regions_.size()) fail("{} regions came with {} files", regions_.size(), files.size());
    std::vector<virtio::GuestMemory::Region> mapped;
    for (const vhost_user::Region& region : regions_) {
        const Fd& file = files[mapped.size()];
        if (region.size > size_limit) fail("there is more guest RAM than the machine has");
        size_limit -= region.size;
        check_backing(region, file);

        void* start = ::mmap(nullptr, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                             static_cast<off_t>(region.file_offset));
        if (start == MAP_FAILED) throw SystemError(errno, "map guest RAM");
        mappings_.emplace_back(static_cast<std::byte*>(start), Unmap{region.size});
        mapped.push_back({region.guest_address, {mappings_.back().get(), region.size}});
    }
    guest_ = virtio::GuestMemory(std::move(mapped));
}

std::uint64_t SharedMemory::guest_address(std::uint64_t qemu_address) const {
    for (const vhost_user::Region& region : regions_) {
        const std::uint64_t offset = qemu_address - region.qemu_address;
        if (offset < region.size) return region.guest_address + offset;
    }
    fail("{:#x} is not in guest RAM", qemu_address);
}

void SharedMemory::Unmap::operator()(std::byte* start) const {
    ::munmap(start, size);
}

}  // namespace runcell::vmm::qemu
