#include "snapshot/image_writer.h"

#include <unistd.h>

#include <algorithm>

#include "base/extent.h"
#include "base/file.h"
#include "base/positioned_io.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {
namespace {

using vmm::kvm::page_size;

Fd open_destination(const std::string& folder) {
    make_folders(folder, 0700);
    return open_folder(folder);
}

void write_index(const Fd& file, std::uint64_t place, const ImageIndex& index) {
    const std::string encoded = encode(index);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(encoded));
    write_at(file, place, bytes);
    const ImageHeader header{
        .index_offset = place, .index_size = bytes.size(), .index_checksum = checksum_of(bytes)};
    write_at(file, 0, std::span(&header, 1));
}

}  // namespace

ImageWriter::ImageWriter(const std::string& folder)
    : folder_(open_destination(folder)),
      file_(within(folder, [&] { return open_file(".", O_RDWR | O_TMPFILE, 0600, folder_.get()); })) {}

std::uint64_t ImageWriter::append(std::span<const std::byte> bytes) {
    write_at(file_, end_, bytes);
    return std::exchange(end_, end_ + bytes.size());
}

void ImageWriter::add_memory(const Extents& data, const Fill& fill, std::size_t extent_limit,
                             std::uint64_t alignment) {
    vmm::kvm::check_extents(data, index.memory_mib * mebibyte);
    if (page_size != ImageIndex::usual_page_size)
        index.large_page_size = static_cast<std::uint32_t>(page_size);
    index.extents = vmm::kvm::coalesce(data, extent_limit);
    index.memory_place = round_up(end_, alignment) + (data.empty() ? 0 : data.front().offset % alignment);

    const std::uint64_t of_zeros = checksum_of_zero_page();
    std::vector<std::uint64_t> checksums;
    std::vector<std::byte> buffer(std::max<std::size_t>(256 * page_size, alignment));
    auto run = data.begin();
    for (const Extent& extent : index.extents) {
        const std::size_t first_page = checksums.size();
        for (; run != data.end() && run->offset < extent.end(); ++run) {
            checksums.resize(first_page + (run->offset - extent.offset) / page_size, of_zeros);
            for (std::uint64_t left = run->size; left > 0;) {
                // Up to a boundary, since a file system sizes the pages of its cache by the writes.
                const std::uint64_t offset = run->end() - left;
                const std::span<std::byte> bytes =
                    std::span(buffer).first(std::min(left, buffer.size() - offset % alignment));
                fill(offset, bytes);
                write_at(file_, index.memory_place + checksums.size() * page_size, bytes);
                for (std::size_t at = 0; at < bytes.size(); at += page_size)
                    checksums.push_back(checksum_of(bytes.subspan(at, page_size)));
                left -= bytes.size();
            }
        }
    }
    end_ = index.memory_place + checksums.size() * page_size;
    index.checksums_place = append(std::as_bytes(std::span(checksums)));
}

void ImageWriter::finish() {
    write_index(file_, end_, index);
}

void replace_index(const Fd& finished_image, const ImageIndex& index) {
    write_index(finished_image, read_at<ImageHeader>(finished_image, 0).index_offset, index);
}

void ImageWriter::publish() {
    finish();
    check(::fchmod(file_.get(), 0400), "seal the checkpoint");
    check(::fsync(file_.get()), "sync the checkpoint");

    const int folder = folder_.get();
    const std::string draft = new_draft_name();
    ::unlinkat(folder, working_set_name, 0);
    check(::linkat(AT_FDCWD, path_through_proc(file_).c_str(), folder, draft.c_str(), AT_SYMLINK_FOLLOW),
          "publish the checkpoint");
    if (::renameat(folder, draft.c_str(), folder, image_name) < 0) {
        const int code = errno;
        ::unlinkat(folder, draft.c_str(), 0);
        throw SystemError(code, "publish the checkpoint");
    }
    stamp_as_checked(folder_, file_);
    for (const char* name : {".", ".."})
        check(::fsync(open_folder(name, folder).get()), "sync the checkpoint's folder");
}

}  // namespace runcell::snapshot
