#include "vmm/kvm/mapping.h"

#include <sys/mman.h>

#include "base/error.h"

namespace runcell::vmm::kvm {
namespace {

std::span<std::byte> map(void* address, std::size_t size, int flags, int fd, std::size_t offset,
                         std::string_view purpose) {
    void* start = ::mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) throw SystemError(errno, "map", purpose);
    ::madvise(start, size, MADV_DONTFORK);
    return {static_cast<std::byte*>(start), size};
}

}  // namespace

Mapping::Mapping(std::size_t size, std::string_view purpose)
    : bytes_(map(nullptr, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, purpose)) {}

Mapping::Mapping(const Fd& file, std::size_t size, std::string_view purpose)
    : bytes_(map(nullptr, size, MAP_SHARED, file.get(), 0, purpose)) {}

Mapping::~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void Mapping::overlay(std::size_t offset, std::size_t size, const Fd& file, std::size_t file_offset) {
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
        fail("{} bytes at {:#x} lie outside the machine's memory", size, offset);
    }
    map(&bytes_[offset], size, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file.get(), file_offset,
        "saved memory");
}

}  // namespace runcell::vmm::kvm
