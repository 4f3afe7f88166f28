#include "test/support/scratch.h"

#include <ftw.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace runcell::test {

Scratch::Scratch() : path_(testing::TempDir() + "runcell-test-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) throw SystemError(errno, "create", path_);
}

Scratch::~Scratch() {
    const auto remove = [](const char* path, const struct stat*, int, FTW*) {
        std::remove(path);
        return 0;
    };
    ::nftw(path_.c_str(), remove, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

Fd Scratch::open() const {
    return open_folder(path_);
}

void Scratch::write(const std::string& name, std::string_view contents) const {
    write_all(open_file(*this / name, O_WRONLY | O_CREAT | O_TRUNC, 0644).get(), contents);
}

}  // namespace runcell::test
