#include "cli/pager.h"

#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/process.h"

namespace runcell::cli {

bool is_on_terminal() {
    return ::isatty(STDOUT_FILENO) == 1;
}

bool wants_colour() {
    return is_on_terminal() && environment_variable("NO_COLOR").empty();
}

void page(std::string_view text) {
    const std::string kind = environment_variable("TERM");
    const bool less_will_do = !kind.empty() && kind != "dumb" && find_program("less");
    const std::string pager = std::getenv("PAGER") != nullptr ? environment_variable("PAGER")
                              : less_will_do                  ? "less"
                                                              : "";
    if (pager.empty() || text.empty() || !is_on_terminal()) return write_all(STDOUT_FILENO, text);
    const Fd input = make_memory_file(text);
    const Process reader = spawn({}, Channel(), [&]() -> int {
        check(::dup2(input.get(), STDIN_FILENO), "redirect");
        ::setenv("LESS", "FRX", 0);  // Shows colours, and steps aside if all fits.
        execute("/bin/sh", {"sh", "-c", pager}, current_environment());
    });
    std::signal(SIGINT, SIG_IGN);  // Ctrl-C is the pager's.
    if (const int status = reader.reap(); status == 126 || status == 127)
        fail("the pager {} cannot be run", pager);
}

}  // namespace runcell::cli
