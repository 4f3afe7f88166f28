// mapper FILE...: writes "new" to each file through a shared mapping, says "ready", and waits to be killed.
#include <sys/mman.h>
#include <unistd.h>

#include "test/programs/files.h"

int main(int count, char** arguments) {
    using namespace runcell;
    return test::report_failure([&] {
        for (const char* path : std::span(arguments + 1, count - 1)) {
            void* page = ::mmap(nullptr, 3, PROT_WRITE, MAP_SHARED, open_file(path, O_RDWR).get(), 0);
            if (page == MAP_FAILED) throw SystemError(errno, "map", path);
            std::ranges::copy(std::string_view("new"), static_cast<char*>(page));
        }
        write_all(STDOUT_FILENO, "ready\n");
        ::pause();
    });
}
