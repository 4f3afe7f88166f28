#include "snapshot/working_set.h"

#include <sys/mman.h>

#include <atomic>
#include <bit>

#include "base/file.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {
namespace {

constexpr unsigned word_bits = 64;

}  // namespace

WorkingSet::WorkingSet(const Image& image) {
    const std::size_t words = (image.index().memory_mib * mebibyte / vmm::kvm::page_size + word_bits - 1) /
                              word_bits,
                      size = words * sizeof(std::uint64_t);
    const int folder = image.folder().get();
    Fd file(::openat(folder, working_set_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    // With room for it all, since a full disk would end whoever wrote to the mapping.
    const bool writable = file && ::posix_fallocate(file.get(), 0, static_cast<off_t>(size)) == 0;
    if (!writable) file = Fd(::openat(folder, working_set_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!file || status_of(file).st_size < static_cast<off_t>(size)) return;
    void* start = ::mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
    if (start == MAP_FAILED) throw SystemError(errno, "map", working_set_name);
    words_ = {static_cast<std::uint64_t*>(start), words};
    if (writable) room_ = page_limit - pages().size();
}

WorkingSet::~WorkingSet() {
    if (!words_.empty()) ::munmap(words_.data(), words_.size_bytes());
}

std::vector<std::uint64_t> WorkingSet::pages() const {
    std::vector<std::uint64_t> found;
    for (std::size_t index = 0; index < words_.size(); ++index) {
        for (std::uint64_t word = std::atomic_ref(words_[index]).load();
             word != 0 && found.size() < page_limit; word &= word - 1)
            found.push_back(index * word_bits + std::countr_zero(word));
    }
    return found;
}

void WorkingSet::add(std::uint64_t page) {
    if (room_ == 0) return;
    --room_;
    std::atomic_ref(words_[page / word_bits]).fetch_or(std::uint64_t{1} << page % word_bits);
}

}  // namespace runcell::snapshot
