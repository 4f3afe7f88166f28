// filespeed FOLDER: times work on the small files in FOLDER/tree, and prints "@NAME=MILLISECONDS" for each
// kind. Each lasts too short a time to be timed from outside the container.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/file.h"

namespace {

using namespace runcell;
using namespace std::chrono;

void timed(const char* name, const std::function<void()>& work) {
    const auto began = steady_clock::now();
    work();
    std::printf("@%s=%.3f\n", name, duration<double, std::milli>(steady_clock::now() - began).count());
}

void examine(const std::string& path) {
    struct stat status {};
    check(::lstat(path.c_str(), &status), "examine", path);
}

void read_one(const std::string& path) {
    char buffer[8192];
    if (read_some(open_file(path, O_RDONLY).get(), buffer) != 4096) fail("{} has another size", path);
}

void run_program() {
    char name[] = "true";
    char* const arguments[] = {name, nullptr};
    pid_t child = 0;
    int status = 1;
    if (::posix_spawn(&child, "./true", nullptr, nullptr, arguments, environ) == 0)
        ::waitpid(child, &status, 0);
    if (status != 0) fail("./true failed");
}

}  // namespace

int main(int /*count*/, char** arguments) try {
    check(::chdir(arguments[1]), "enter", arguments[1]);
    std::vector<std::string> files;
    const auto for_each_file = [&](const char* name, const std::function<void(const std::string&)>& work) {
        timed(name, [&] { std::ranges::for_each(files, work); });
    };
    timed("firstWalk", [&] {
        for (const std::string& folder : list_folder(open_folder("tree"))) {
            for (const std::string& name : list_folder(open_folder("tree/" + folder)))
                examine(files.emplace_back(format("tree/{}/{}", folder, name)));
        }
    });
    std::this_thread::sleep_for(1500ms);
    for_each_file("statAgain", examine);
    for_each_file("firstRead", read_one);
    for_each_file("readAgain", read_one);
    for_each_file("missingNames", [](const std::string& path) {
        if (exists(path + ".missing")) fail("{}.missing exists", path);
    });
    run_program();
    timed("exec", [] {
        for (int round = 0; round < 20; ++round) run_program();
    });
    const std::string contents(4096, 'x');
    for_each_file("create", [&](const std::string& path) {
        write_all(open_file(path + ".new", O_WRONLY | O_CREAT | O_TRUNC, 0644).get(), contents);
    });
    for_each_file("remove",
                  [](const std::string& path) { check(::unlink((path + ".new").c_str()), "remove", path); });
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
