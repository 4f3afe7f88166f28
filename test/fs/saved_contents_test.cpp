// Whether a file that was open in a saved guest is still the same.
#include "fs/saved_contents.h"

#include <unistd.h>

#include "base/file.h"
#include "fs/status.h"
#include "test/support/scratch.h"

namespace runcell::fs {
namespace {

struct OpenFileContents : testing::Test {
    OpenFileContents() {
        const Fd file = open_file(scratch / "original", O_RDWR | O_CREAT, 0600);
        check(::pwrite(file.get(), "data", 4, gap), "write");
        SavedContents taken = SavedContents::of(examine(file), true);
        taken.take_fingerprint([&] { return open("original"); });
        saved = decode<SavedContents>(encode(taken));
    }

    std::shared_ptr<const Fd> open(const std::string& name) const {
        return std::make_shared<Fd>(open_file(scratch / name, O_RDONLY));
    }

    void check_copy(const std::string& contents) const {
        scratch.write("copy", contents);
        saved.check_fingerprint(examine(*open("copy")), [&] { return open("copy"); });
    }

    static constexpr std::size_t gap = 300'000;
    test::Scratch scratch;
    SavedContents saved;
};

TEST_F(OpenFileContents, ACopyMayLackTheHolesButNoByteMayDiffer) {
    const std::string contents = std::string(gap, '\0') + "data";
    EXPECT_NO_THROW(check_copy(contents));
    for (const std::size_t offset : {std::size_t{0}, gap / 2, gap + 3}) {
        std::string other = contents;
        other[offset] = 'x';
        EXPECT_THAT([&] { check_copy(other); }, test::FailsWith("other contents")) << offset;
    }
}

TEST_F(OpenFileContents, AFileThatNobodyTouchedIsNotRead) {
    EXPECT_NO_THROW(saved.check_fingerprint(examine(*open("original")), [&] { return open("missing"); }));
}

TEST_F(OpenFileContents, OneThatWasSavedWithNoFingerprintIsStillDecoded) {
    const auto earlier = decode<SavedContents>('\1' + std::string(32, '\0'));
    EXPECT_TRUE(earlier.has_name && !earlier.fingerprint);
}

}  // namespace
}  // namespace runcell::fs
