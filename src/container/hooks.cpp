#include "container/hooks.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/file.h"
#include "base/process.h"
#include "base/signals.h"

namespace runcell::container {
namespace {

// Files, not pipes: a hook may never read its input, or leave a daemon holding its output.
Fd memory_file(std::string_view contents) {
    Fd file(check(::memfd_create("hook", MFD_CLOEXEC), "make a memory file"));
    write_all(file.get(), contents);
    check(::lseek(file.get(), 0, SEEK_SET), "rewind a memory file");
    return file;
}

std::string tail_of(const Fd& output) {
    char buffer[2048];
    const off_t start = std::max<off_t>(0, status_of(output).st_size - static_cast<off_t>(sizeof buffer));
    const std::string_view text(buffer,
                                check(::pread(output.get(), buffer, sizeof buffer, start), "read output"));
    return trim(text).empty() ? "" : format(": {}", trim(text));
}

std::string describe_status(int status) {
    const char* signal = status > 128 ? ::sigdescr_np(status - 128) : nullptr;
    if (signal == nullptr) return format("exit status {}", status);
    return format("exit status {} ({}{})", status, static_cast<char>(std::tolower(*signal)), signal + 1);
}

void run_hook(const oci::Hook& hook, const std::string& state, const std::function<void()>& before_exec) {
    const Fd input = memory_file(state);
    const Fd output = memory_file("");
    Child child = spawn({}, [&](Channel&) -> int {
        replace_standard_streams(output);
        check(::dup2(input.get(), STDIN_FILENO), "redirect input");
        check(::close_range(3, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
        reset_signals();
        const std::vector<std::string> environment = hook.env.empty() ? current_environment() : hook.env;
        before_exec();
        execute(hook.path, hook.args, environment);
    });
    const bool ended = child.process.wait_for_exit(hook.timeout);
    if (!ended) child.process.signal(SIGKILL);
    const int status = child.process.reap();
    child.channel.receive_unless_closed<Done>();  // Throws if it could not be run.
    if (!ended) fail("{} ran past its timeout{}", hook.path, tail_of(output));
    if (status != 0) fail("{} ended with {}{}", hook.path, describe_status(status), tail_of(output));
}

}  // namespace

void run_hooks(std::span<const oci::Hook> hooks, const std::string& state,
               const std::function<void()>& before_exec) {
    for (const oci::Hook& hook : hooks) {
        within("error running " + hook.origin, [&] { run_hook(hook, state, before_exec); });
    }
}

}  // namespace runcell::container
