#include "snapshot/template_image.h"

#include <unistd.h>

#include <cstring>

#include "snapshot/image_writer.h"
#include "snapshot/mapped_memory.h"

namespace runcell::snapshot {

void write_template(const Fd& file, std::span<const std::byte> memory, const Extents& data,
                    std::string state) {
    constexpr std::size_t extent_limit = 16;  // Each costs every start a mapping.
    check(::ftruncate(file.get(), 0), "empty the file");
    ImageWriter writer(duplicate(file.get()));
    writer.index = {.memory_mib = memory.size() / mebibyte, .machine = std::move(state)};
    const auto fill = [&](std::uint64_t offset, std::span<std::byte> room) {
        // std::ranges::copy would go a byte at a time.
        std::memcpy(room.data(), memory.subspan(offset, room.size()).data(), room.size());
    };
    writer.add_memory(data, fill, extent_limit);
    writer.finish();
}

ImageIndex read_template_index(const Fd& file, std::uint64_t memory_size) {
    ImageIndex index = read_index(file);
    if (index.memory_mib * mebibyte > memory_size)
        fail("it was saved with {} bytes of memory, which is more than {}", index.memory_mib * mebibyte,
             memory_size);
    return index;
}

vmm::kvm::SavedMachine load_template(const Fd& file, std::uint64_t memory_size) {
    ImageIndex index = read_template_index(file, memory_size);
    vmm::kvm::Mapping memory = vmm::kvm::Mapping::for_guest(memory_size);
    map_memory(index, file, memory);
    return {
        std::move(memory), index.memory_mib * mebibyte, {std::move(index.extents)}, std::move(index.machine)};
}

}  // namespace runcell::snapshot
