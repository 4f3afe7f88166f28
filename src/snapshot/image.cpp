#include "snapshot/image.h"

#include <unistd.h>

#include <algorithm>

#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/positioned_io.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {

using vmm::kvm::page_size;

std::uint64_t checksum_of(std::span<const std::byte> bytes) {
    return vmm::kvm::arch::checksum(bytes);
}

std::uint64_t checksum_of_zero_page() {
    return checksum_of(std::vector<std::byte>(page_size));
}

ImageIndex read_index(const Fd& image) {
    const auto header = read_at<ImageHeader>(image, 0);
    if (header.magic != ImageHeader::own_magic) fail("the file is not a checkpoint");
    if (header.version == 0 || header.version > ImageHeader::own_version)
        fail("it has format {}, and so is from a newer release of runcell", header.version);
    const std::uint64_t length = status_of(image).st_size, end = header.index_offset;
    if (end > length || header.index_size > length - end) fail("the file is cut short");

    std::string bytes(header.index_size, '\0');
    read_at(image, end, std::span(bytes));
    if (checksum_of(std::as_bytes(std::span(bytes))) != header.index_checksum)
        fail("it is damaged: the checksum of its index is wrong");
    auto index = within("it is damaged", [&] { return decode<ImageIndex>(bytes); });
    if (const std::size_t saved = std::max(index.large_page_size, ImageIndex::usual_page_size);
        saved != page_size)
        fail("it was made on a host with pages of {} KiB, and this one's are of {}", saved >> 10,
             page_size >> 10);
    within("it is damaged", [&] {
        if (index.memory_mib > UINT32_MAX) fail("its memory is too large");
        if (index.extents.size() > ImageIndex::extent_limit) fail("it has too many extents");
        vmm::kvm::arch::check_memory_size(index.memory_mib * mebibyte);
        vmm::kvm::check_extents(index.extents, index.memory_mib * mebibyte);
        std::uint64_t pages = 0;
        for (const Extent& extent : index.extents) pages += extent.size / page_size;
        if (index.memory_place % page_size != 0 || index.memory_place > end ||
            index.checksums_place != index.memory_place + pages * page_size ||
            index.checksums_place + pages * sizeof(std::uint64_t) > end)
            fail("its memory is out of place");
    });
    return index;
}

Image::Image(const std::string& folder) {
    folder_ = open_if_exists(folder, O_RDONLY | O_DIRECTORY);
    if (folder_) file_ = open_if_exists(image_name, O_RDONLY | O_NONBLOCK, folder_.get());
    // Worded so that no engine takes it for a fault of the command's.
    if (!file_) fail("there is no checkpoint of runcell's in {}: see --image-path", folder);
    within(format("{}/{}", folder, image_name), [&] {
        const struct stat status = status_of(file_);
        if (!S_ISREG(status.st_mode) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 ||
            (status.st_uid != ::geteuid() && status.st_uid != 0))
            fail("it must be a file that only this user or root can change");
        index_ = read_index(file_);
        checksums_.resize(index_.stored_pages());
        read_at(file_, index_.checksums_place, std::span(checksums_));
    });
}

void Image::check_pages(std::uint64_t first, std::span<const std::byte> pages) const {
    for (; !pages.empty(); pages = pages.subspan(page_size)) {
        if (checksum_of(pages.first(page_size)) != checksums_.at(first++))
            fail("the checkpoint is damaged: the checksum of a page of its memory is wrong");
    }
}

void Image::read_memory(const std::function<void(std::uint64_t, std::span<const std::byte>)>& take) const {
    std::vector<std::byte> buffer(64 * page_size);
    std::uint64_t page = 0;
    for (const Extent& extent : index_.extents) {
        for (std::uint64_t offset = extent.offset; offset < extent.end(); offset += buffer.size()) {
            const std::span<std::byte> batch =
                std::span(buffer).first(std::min(buffer.size(), extent.end() - offset));
            within("the checkpoint's memory",
                   [&] { read_at(file_, index_.memory_place + page * page_size, batch); });
            check_pages(page, batch);
            take(offset, batch);
            page += batch.size() / page_size;
        }
    }
}

void Image::check_memory() const {
    read_memory([](std::uint64_t, std::span<const std::byte>) {});
    if (!is_stamped()) stamp_as_checked(folder_, file_);
}

bool Image::is_stamped() const {
    return exists(stamp_name, folder_.get()) &&
           read_file(stamp_name, folder_.get()) == stamp_of(path_through_proc(file_));
}

void stamp_as_checked(const Fd& folder, const Fd& image) try {
    replace_file(stamp_name, stamp_of(path_through_proc(image)), folder);
} catch (const std::runtime_error& error) {
    log::info(format("the checkpoint will be read in full at each restore: {}", error.what()));
}

}  // namespace runcell::snapshot
