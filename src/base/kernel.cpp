#include "base/kernel.h"

#include <sys/utsname.h>

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell {

std::string current_boot_id() {
    return std::string(trim(read_file("/proc/sys/kernel/random/boot_id")));
}

std::string kernel_release() {
    utsname names{};
    check(::uname(&names), "read the kernel's version");
    return names.release;
}

bool kernel_is_at_least(const char* release) {
    return ::strverscmp(kernel_release().c_str(), release) >= 0;
}

}  // namespace runcell
