// The offsets of a listing.
#include "fs/folder_cursor.h"

#include <dirent.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "test/support/scratch.h"

namespace runcell::fs {
namespace {

struct FolderOffsets : testing::Test {
    // Each name, with the offset that follows it.
    using Items = std::vector<std::pair<std::string, std::int64_t>>;

    void fill(int count) {
        for (int index = 0; index < count; ++index) {
            if (index % 1000 == 0) scratch.write(format("file{}", index), "");
            const std::string file = format("file{}", index - index % 1000), link = std::to_string(index);
            check(::linkat(folder.get(), file.c_str(), folder.get(), link.c_str(), 0), "link");
        }
    }

    Items read(std::int64_t offset, std::size_t most = SIZE_MAX) {
        Items items;
        cursor.seek(folder, offset);
        for (std::optional<FolderItem> item; items.size() < most && (item = cursor.peek(folder));
             cursor.advance())
            items.emplace_back(item->name, item->next_offset);
        return items;
    }

    test::Scratch scratch;
    Fd folder = open_folder(scratch.path());
    FolderCursor cursor;
};

// Among so many names, about five pairs share the upper half of their hashes.
TEST_F(FolderOffsets, FitIn32BitsAndLeadToTheVeryNextName) {
    fill(150'000);
    const Items all = read(0);
    ASSERT_EQ(all.size(), 150'152);
    for (std::size_t index = all.size() - 1; index-- > 0;) {
        ASSERT_LE(all[index].second, INT32_MAX);
        if (index % 1000 != 0 && std::abs(all[index + 1].second - all[index].second) > 1 &&
            std::abs(all[index].second - all[index - 1].second) > 1)
            continue;
        ASSERT_EQ(read(all[index].second, 1), Items{all[index + 1]});
    }
    EXPECT_LE(all.back().second, INT32_MAX);
    EXPECT_EQ(read(all.back().second), Items{});
}

TEST_F(FolderOffsets, WorkInAnotherServerAndSoDoTheHostsOwn) {
    fill(300);
    const Items all = read(0), rest(all.begin() + 100, all.end());
    DIR* stream = ::opendir(scratch.path().c_str());
    for (int index = 0; index < 100; ++index) ASSERT_NE(::readdir(stream), nullptr);
    const std::int64_t hosts_own = ::telldir(stream);
    ::closedir(stream);
    for (int index = 0; index < 100; ++index) ::unlinkat(folder.get(), all[index].first.c_str(), 0);

    for (const std::int64_t offset : {all[99].second, hosts_own}) {
        folder = open_folder(scratch.path());
        cursor = {};
        EXPECT_EQ(read(offset), rest);
    }
}

}  // namespace
}  // namespace runcell::fs
