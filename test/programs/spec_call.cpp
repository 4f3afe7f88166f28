// spec_call NUMBER[,ARGUMENT...]...  Makes each system call, and prints "ok" or the name of its error.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/text.h"

int main(int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        std::vector<long> call;
        for (const std::string& word : runcell::split(argv[index], ',')) call.push_back(std::stol(word));
        call.resize(4);
        const long result = ::syscall(call[0], call[1], call[2], call[3], 0, 0, 0);
        std::puts(result < 0 ? ::strerrorname_np(errno) : "ok");
        std::fflush(stdout);
    }
}
