#pragma once

#include <functional>

#include "snapshot/image.h"

namespace runcell::snapshot {

// Writes a checkpoint that has no name until it is whole and on the disk.
class ImageWriter {
public:
    explicit ImageWriter(const std::string& folder);

    ImageIndex index;

    std::uint64_t append(std::span<const std::byte> bytes);  // Returns their place.

    // `fill` supplies the bytes of `data`, in order. The memory's size must be in the index.
    void add_memory(const Extents& data, const std::function<void(std::span<std::byte>)>& fill);

    void publish();  // In place of any that is there. Its clones go on.

private:
    Fd folder_, file_;
    std::uint64_t end_;
};

}  // namespace runcell::snapshot
