// What the files_* programs share. Their checks hold on any Linux disk, as the host executor shows.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"

namespace runcell::test {

using Checks = std::map<std::string, void (*)()>;

inline void require(bool holds, int line = __builtin_LINE()) {
    if (!holds) fail("line {} does not hold (last error: {})", line, describe_errno(errno));
}

inline bool failed_with(long result, int error) {
    return result < 0 && errno == error;
}

inline struct stat status_at(const char* path) {
    struct stat status {};
    check(::lstat(path, &status), "examine", path);
    return status;
}

inline Fd make_file(const char* path, std::string_view contents = {}, mode_t mode = 0644) {
    Fd file = open_file(path, O_RDWR | O_CREAT | O_EXCL, mode);
    write_all(file.get(), contents);
    return file;
}

inline int report_failure(const std::function<void()>& body) try {
    body();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

inline Process in_child(const std::function<void()>& body) {
    return spawn({}, [&](Channel&) { return report_failure(body); }).process;
}

// Runs each check in a new subfolder of each folder, and names those that fail.
inline int run_checks(const Checks& checks, std::span<char*> folders) {
    int failures = 0;
    for (const char* folder : folders) {
        for (const auto& named : checks) {
            const std::string path = format("{}/{}", folder, named.first);
            failures += in_child([&] {
                            ::umask(0);
                            make_folders(path, 0777);
                            check(::chdir(path.c_str()), "enter", path);
                            within(path, named.second);
                        }).reap();
        }
    }
    return failures == 0 && !folders.empty() ? 0 : 1;
}

}  // namespace runcell::test
