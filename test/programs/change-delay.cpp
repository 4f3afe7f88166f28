// Times how long a container takes to tell of a file that the host has made, and prints "@NAME=MILLISECONDS".
//
//   change-delay make FOLDER COMMAND...   on the host. COMMAND runs `notice` on FOLDER in a container
//   change-delay notice FOLDER            says when inotify reports one file, and when polling finds another
#include <sys/inotify.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"

namespace {

using namespace runcell;
using namespace std::chrono;

void notice(const std::string& folder) {
    const Fd inotify(check(::inotify_init1(IN_CLOEXEC), "start inotify"));
    check(::inotify_add_watch(inotify.get(), folder.c_str(), IN_CREATE), "watch", folder);
    write_all(STDOUT_FILENO, ".");
    wait_readable({inotify.get()});
    write_all(STDOUT_FILENO, ".");
    std::this_thread::sleep_for(20ms);  // On one CPU, the loop would keep the host from hearing that.
    while (!exists(folder + "/polling")) {
    }
    write_all(STDOUT_FILENO, ".");
}

int make(const std::string& path, const std::vector<std::string>& command) {
    const Fd folder = open_folder(path);
    for (const std::string& name : list_folder(folder))
        check(::unlinkat(folder.get(), name.c_str(), 0), "remove", name);
    Pipe words = make_pipe();
    const Child container = spawn({}, [&](Channel&) -> int {
        check(::dup2(words.write.get(), STDOUT_FILENO), "redirect");
        execute(command.front(), command, current_environment());
    });
    words.write = Fd();
    const auto await = [&] {
        if (char byte[1]; read_some(words.read.get(), byte) == 0) fail("the container has ended");
    };
    await();
    for (const char* name : {"inotify", "polling"}) {
        std::this_thread::sleep_for(50ms);
        const auto began = steady_clock::now();
        open_file(name, O_WRONLY | O_CREAT, 0644, folder.get());
        await();
        std::printf("@%s=%.3f\n", name, duration<double, std::milli>(steady_clock::now() - began).count());
    }
    return container.process.reap();
}

}  // namespace

int main(int count, char** values) try {
    const std::vector<std::string> words(values + 1, values + count);
    if (words.at(0) == "make") return make(words.at(1), {words.begin() + 2, words.end()});
    notice(words.at(1));
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
