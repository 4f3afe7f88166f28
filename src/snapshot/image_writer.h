#pragma once

#include <functional>

#include "snapshot/image.h"

namespace runcell::snapshot {

class ImageWriter {
public:
    using Fill = std::function<void(std::uint64_t offset, std::span<std::byte> room)>;

    explicit ImageWriter(Fd file) : file_(std::move(file)) {}
    explicit ImageWriter(
        const std::string& folder);  // For a checkpoint, which has no name until it is published.

    ImageIndex index;

    std::uint64_t append(std::span<const std::byte> bytes);  // Returns their place.

    // `fill` supplies the bytes of `data`, in order. The memory's size must be in the index. The first extent
    // lies as far past a multiple of `alignment` in the file as in the memory.
    void add_memory(const Extents& data, const Fill& fill,
                    std::size_t extent_limit = ImageIndex::extent_limit,
                    std::uint64_t alignment = vmm::kvm::page_size);

    void finish();  // The header goes last, so a file that was left unfinished is refused.
    void
    publish();  // Finishes and syncs it, and puts it in place of any that is there. That one's clones go on.

private:
    Fd folder_, file_;
    std::uint64_t end_ = sizeof(ImageHeader);
};

void replace_index(const Fd& finished_image, const ImageIndex& index);

}  // namespace runcell::snapshot
