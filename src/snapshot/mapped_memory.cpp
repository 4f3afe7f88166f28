#include "snapshot/mapped_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/file.h"
#include "base/log.h"

namespace runcell::snapshot {
namespace {

using vmm::kvm::Mapping;
using vmm::kvm::page_size;

// A read-only view of the stored pages.
class View {
public:
    View(const Image& image, const Fd& file) {
        const std::size_t size = image.stored_pages() * page_size;
        void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(),
                             static_cast<off_t>(image.index().memory_place));
        if (start == MAP_FAILED) throw SystemError(errno, "map", image_name);
        bytes_ = {static_cast<std::byte*>(start), size};
    }
    View(const View&) = delete;
    ~View() {
        if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
    }

    std::span<std::byte> bytes() const { return bytes_; }
    void keep_until_exit() { bytes_ = {}; }

private:
    std::span<std::byte> bytes_;
};

// On others, such as NFS, FUSE and overlayfs, a file can change without breaking a lease that a mapping
// holds.
bool is_on_local_file_system(const Fd& file) {
    constexpr std::int64_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
                                      TMPFS_MAGIC};
    struct statfs status {};
    check(::fstatfs(file.get(), &status), "examine", image_name);
    return std::ranges::count(local, status.f_type) > 0;
}

// Holes are left untouched, since each page that was read from one would take up memory.
void check_view(const Image& image, std::span<const std::byte> view) {
    const std::uint64_t of_zeros = checksum_of_zero_page(), place = image.index().memory_place;
    std::uint64_t next_data = 0;
    for (std::uint64_t page = 0; page < image.stored_pages(); ++page) {
        const std::uint64_t offset = place + page * page_size;
        if (image.checksums()[page] == of_zeros) {
            if (next_data < offset)
                next_data = check(::lseek(image.file().get(), static_cast<off_t>(offset), SEEK_DATA),
                                  "find the data of", image_name);
            if (next_data >= offset + page_size) continue;
        }
        image.check_pages(page, view.subspan(page * page_size, page_size));
    }
}

// Returns why they cannot be held still, if they cannot. A page that was evicted would be read again
// unchecked.
std::string hold_checked_pages(const Image& image) {
    if (!is_on_local_file_system(image.file())) return "its file system is not known to be local";
    // The lease lasts as long as the view. The descriptor must go, since it could be reopened for writing.
    const Fd leased = open_file(path_through_proc(image.file()), O_RDONLY);
    // A writer waits for the lease to end. No other signal would reach a paused container in time.
    check(::fcntl(leased.get(), F_SETSIG, SIGKILL), "watch", image_name);
    if (::fcntl(leased.get(), F_SETLEASE, F_RDLCK) < 0) return "take a lease: " + describe_errno(errno);
    View view(image, leased);
    if (::mlock2(view.bytes().data(), view.bytes().size(), MLOCK_ONFAULT) < 0)
        return "lock it in RAM: " + describe_errno(errno);
    check_view(image, view.bytes());
    view.keep_until_exit();
    return {};
}

void copy_pages(const Image& image, Mapping& memory) {
    const std::uint64_t of_zeros = checksum_of_zero_page();
    auto checksum = image.checksums().begin();
    image.read_memory([&](std::uint64_t offset, std::span<const std::byte> pages) {
        for (std::size_t at = 0; at < pages.size(); at += page_size) {
            if (*checksum++ != of_zeros) std::memcpy(&memory.bytes()[offset + at], &pages[at], page_size);
        }
    });
}

// Only the extents are mapped. A write to a mapped hole would cost a page of the file's cache as well as the
// copy, and on tmpfs that page would stay for as long as the file.
void map_memory(const ImageIndex& index, const Fd& file, Mapping& memory) {
    std::uint64_t place = index.memory_place;
    for (const Extent& extent : index.extents)
        memory.overlay(extent.offset, extent.size, file, std::exchange(place, place + extent.size));
}

}  // namespace

void map_checked_memory(const Image& image, Mapping& memory) {
    if (const std::string obstacle = hold_checked_pages(image); !obstacle.empty()) {
        log::info(format("the checkpoint's memory is copied, not shared: {}", obstacle));
        return copy_pages(image, memory);
    }
    map_memory(image.index(), image.file(), memory);
}

bool is_in_page_cache(const Image& image) {
    const View view(image, image.file());
    std::vector<unsigned char> resident(image.stored_pages());
    check(::mincore(view.bytes().data(), view.bytes().size(), resident.data()), "find the cached pages of",
          image_name);
    return std::ranges::equal(
        resident, image.checksums(),
        [of_zeros = checksum_of_zero_page()](unsigned char state, std::uint64_t checksum) {
            return state % 2 != 0 || checksum == of_zeros;
        });
}

}  // namespace runcell::snapshot
