#include "snapshot/template_image.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "snapshot/image_writer.h"
#include "snapshot/page_plan.h"

namespace runcell::snapshot {
namespace {

using vmm::kvm::Mapping;

struct TemplateState {
    std::string machine;
    PagePlan pages;

    void persist(Archive& archive) { archive(machine, pages); }
};

// The memory is one extent, aligned in the file as in the guest, so that huge pages can be mapped from it.
std::uint64_t place_of(const ImageIndex& index, const Extent& part) {
    const Extent& stored = index.extents.at(0);
    if (part.offset < stored.offset || part.end() > stored.end())
        fail("it maps memory that it does not hold");
    return index.memory_place + part.offset - stored.offset;
}

}  // namespace

void write_template(const Fd& file, std::span<const std::byte> memory, const Extents& data,
                    std::string state) {
    constexpr std::size_t mapping_limit = 16;  // Each costs every start.
    check(::ftruncate(file.get(), 0), "empty the file");
    ImageWriter writer(duplicate(file.get()));
    writer.index = {.memory_mib = memory.size() / mebibyte,
                    .machine = encode(TemplateState{std::move(state),
                                                    {.mapped = vmm::kvm::coalesce(data, mapping_limit)}})};
    const auto fill = [&](std::uint64_t offset, std::span<std::byte> room) {
        // std::ranges::copy would go a byte at a time.
        std::memcpy(room.data(), memory.subspan(offset, room.size()).data(), room.size());
    };
    writer.add_memory(data, fill, 1, vmm::kvm::huge_page_size);
    writer.finish();
}

void tune_template(const Fd& file, const vmm::kvm::TouchedPages& touched) {
    ImageIndex index = read_index(file);
    auto state = decode<TemplateState>(index.machine);
    const Extent stored = index.extents.at(0);
    Mapping memory = Mapping::for_guest(index.memory_mib * mebibyte);
    memory.overlay(stored.offset, stored.size, file, index.memory_place);
    state.pages = plan_pages(memory.bytes().size(), state.pages.mapped, touched, [&](const Extent& block) {
        return block.offset >= stored.offset && block.end() <= stored.end() &&
               memory.collapse(block.offset, block.size);
    });
    // On a tmpfs, a guest that read a hole would take room, and fail if there was none.
    for (const Extent& part : state.pages.mapped) {
        if (::fallocate(file.get(), 0, static_cast<off_t>(place_of(index, part)),
                        static_cast<off_t>(part.size)) < 0 &&
            errno != EOPNOTSUPP)
            throw SystemError(errno, "make room for the template");
    }
    index.machine = encode(state);
    replace_index(file, index);
}

ImageIndex read_template_index(const Fd& file, std::uint64_t memory_size) {
    ImageIndex index = read_index(file);
    if (index.memory_mib * mebibyte > memory_size)
        fail("it was saved with {} bytes of memory, which is more than {}", index.memory_mib * mebibyte,
             memory_size);
    return index;
}

// Only what has data is mapped. A write to a mapped hole would cost a page of the file as well as the copy.
vmm::kvm::SavedMachine load_template(const Fd& file, std::uint64_t memory_size) {
    const ImageIndex index = read_template_index(file, memory_size);
    const std::uint64_t taken = index.memory_mib * mebibyte;
    auto [machine, pages] = decode<TemplateState>(index.machine);
    for (const Extents* runs : {&pages.mapped, &pages.huge, &pages.touched.all, &pages.touched.written})
        vmm::kvm::check_extents(*runs, taken);
    Mapping memory = Mapping::for_guest(memory_size);
    for (const Extent& part : pages.mapped)
        memory.overlay(part.offset, part.size, file, place_of(index, part));
    for (const Extent& run : pages.huge) memory.prefer_huge_pages(run.offset, run.size);
    return {
        std::move(memory), taken, {std::move(pages.mapped)}, std::move(machine), std::move(pages.touched)};
}

}  // namespace runcell::snapshot
