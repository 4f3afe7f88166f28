#include "vmm/kvm/mapping.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

namespace runcell::vmm::kvm {
namespace {

TEST(Mapping, ATouchTakesNoMoreThanAHugePageWhateverTheHostsPagesAre) {
    constexpr std::size_t size = 1 << 30;
    const Mapping memory = Mapping::for_guest(size);
    memory.prefer_huge_pages(0, size);
    memory.bytes()[size / 2] = std::byte{1};

    std::vector<unsigned char> pages(size / page_size);
    ASSERT_EQ(::mincore(memory.bytes().data(), size, pages.data()), 0);
    const auto resident = std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
    EXPECT_GT(resident, 0);
    EXPECT_LE(resident * page_size, huge_page_size);
}

}  // namespace
}  // namespace runcell::vmm::kvm
