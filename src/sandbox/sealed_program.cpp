#include "sandbox/sealed_program.h"

#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"

namespace runcell::sandbox {
namespace {

constexpr const char* marker = "RUNCELL_SEALED";

// Its mount is detached by the time anything else can reach it, so it cannot be made writable again.
Fd read_only_view(const Fd& program) {
    Fd view = container::clone_mount(program, false);
    container::change_mount_flags(view, {MS_RDONLY});
    return view;
}

Fd sealed_copy(const Fd& program) {
    Fd copy(check(::memfd_create("runcell", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a memory file"));
    while (check(::sendfile(copy.get(), program.get(), nullptr, INT_MAX), "copy the program") > 0) {
    }
    check(::fcntl(copy.get(), F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE),
          "seal the program");
    return copy;
}

}  // namespace

void run_from_sealed_program(char** argv) {
    if (std::getenv(marker) != nullptr) {
        ::unsetenv(marker);
        ::prctl(PR_SET_NAME, file_name(argv[0]).c_str());  // Older kernels name it after the descriptor.
        return;
    }
    const Fd program = open_file("/proc/self/exe", O_RDONLY);
    Fd sealed;
    try {
        sealed = read_only_view(program);
    } catch (const SystemError&) {
        sealed = sealed_copy(program);  // An ordinary user may not mount.
    }
    ::setenv(marker, "1", 1);
    ::execveat(sealed.get(), "", argv, environ, AT_EMPTY_PATH);
    throw SystemError(errno, "run a sealed copy of the runtime");
}

}  // namespace runcell::sandbox
