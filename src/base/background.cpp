#include "base/background.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"

namespace runcell {

void go_into_background(const char* name, const std::vector<int>& kept) {
    ::setsid();
    ::prctl(PR_SET_NAME, name);
    check(::chdir("/"), "leave the working folder");
    block_all_signals();
    replace_standard_streams(open_file("/dev/null", O_RDWR));
    if (std::ranges::count(kept, log::descriptor()) == 0) log::forget_file();
    close_all_except(kept);
}

}  // namespace runcell
